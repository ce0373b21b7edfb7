#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>

#include "kernels.h"

namespace py = pybind11;
using Array = py::array_t<float, py::array::c_style | py::array::forcecast>;

namespace {

Array like(const Array& x) { return Array(std::vector<py::ssize_t>(x.shape(), x.shape() + x.ndim())); }

Array gelu(const Array& x) {
  Array y = like(x);
  if (x.size()) tinyops::gelu(x.data(), y.mutable_data(), x.size());
  return y;
}

Array softmax(const Array& x) {
  if (x.ndim() == 0) throw py::value_error("softmax needs at least one axis");
  Array y = like(x);
  const long columns = x.shape(x.ndim() - 1);
  if (x.size()) tinyops::softmax(x.data(), y.mutable_data(), x.size() / columns, columns);
  return y;
}

}  // namespace

PYBIND11_MODULE(_native, module) {
  module.attr("device") = TINYOPS_DEVICE;
  module.def("gelu", &gelu, "The GELU of each element.");
  module.def("softmax", &softmax, "The softmax along the last axis.");
}
