// The sigops library, and the empty Python module whose import loads it.
#include <Python.h>

#include <ATen/ops/clamp_max.h>
#include <ATen/ops/clamp_min.h>
#include <ATen/ops/div.h>
#include <ATen/ops/sqrt.h>
#include <torch/library.h>

#include "sigops.h"

namespace sigops {
namespace {

struct Normalize {
  double epsilon;

  at::Tensor operator()(const at::Tensor& signal) const {
    static const auto rms =
        c10::Dispatcher::singleton().findSchemaOrThrow("sigops::rms", "").typed<at::Tensor(const at::Tensor&)>();
    return at::div(signal, rms.call(signal).add(epsilon));
  }
};

enum class Side { low, high };

template <Side side>
at::Tensor clip(const at::Tensor& signal, double limit) {
  if constexpr (side == Side::low) {
    return at::clamp_min(signal, limit);
  } else {
    return at::clamp_max(signal, limit);
  }
}

}  // namespace

TORCH_LIBRARY(sigops, library) {
  library.def("scale(Tensor signal, float gain) -> Tensor");
  library.def("energy(Tensor signal) -> Tensor");
  library.def("clip.low(Tensor signal, float limit) -> Tensor", &clip<Side::low>);
  library.def("limit(Tensor signal, float limit) -> Tensor", &clip<Side::high>);
  library.def("normalize(Tensor signal) -> Tensor", Normalize{1e-12});
  library.def("rms(Tensor signal) -> Tensor", [](const at::Tensor& signal) {
    return at::sqrt(at::div(call("sigops::energy", signal), signal.size(-1)));
  });
  register_pyramid(library);
}

TORCH_LIBRARY_IMPL(sigops, CPU, library) {
  library.impl("scale", &scale_cpu);
}

TORCH_LIBRARY_IMPL(sigops, CompositeImplicitAutograd, library) {
  library.impl("energy", TORCH_FN(energy));
}

}  // namespace sigops

PyMODINIT_FUNC PyInit__C() {
  static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_C", nullptr, -1, nullptr};
  return PyModule_Create(&definition);
}
