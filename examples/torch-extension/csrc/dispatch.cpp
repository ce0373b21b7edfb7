// Calls through the dispatcher by name, and the registrations that do not use TORCH_LIBRARY itself.
#include <torch/library.h>

#include "sigops.h"

namespace sigops {

at::Tensor call(const char* name, const at::Tensor& signal) {
  const auto op = c10::Dispatcher::singleton().findSchemaOrThrow(name, "");
  return op.typed<at::Tensor(const at::Tensor&)>().call(signal);
}

at::Tensor call(const char* name, const at::Tensor& signal, int64_t levels) {
  const auto op = c10::Dispatcher::singleton().findSchema({name, ""});
  TORCH_CHECK(op, "no operator is named ", name);
  return op->typed<at::Tensor(const at::Tensor&, int64_t)>().call(signal, levels);
}

// The namespace is that of the caller's library, in another file.
void register_pyramid(torch::Library& library) {
  library.def("smooth(Tensor signal, int levels) -> Tensor", &smooth)
      .def("downsample(Tensor signal, int levels) -> Tensor", &downsample);
}

TORCH_LIBRARY_FRAGMENT(sigops, library) {
  library.def("power(Tensor signal, int exponent) -> Tensor", TORCH_FN(power));
}

struct Standardize final : c10::OperatorKernel {
  at::Tensor operator()(const at::Tensor& signal) {
    return call("sigops::normalize", call("sigops::center", signal));
  }
};

static const auto registry =
    c10::RegisterOperators()
        .op("sigops::center(Tensor signal) -> Tensor", &center)
        .op(c10::RegisterOperators::options()
                .schema("sigops::standardize(Tensor signal) -> Tensor")
                .catchAllKernel<Standardize>());

namespace api {

// The entry point for C++ programs. pipeline.toml names this namespace as the root.
C10_EXPORT at::Tensor preprocess(const at::Tensor& signal) {
  return call("sigops::standardize", signal);
}

}  // namespace api
}  // namespace sigops
