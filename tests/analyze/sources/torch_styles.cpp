// Ways to register and call that the example does not use, against PyTorch's own headers.
#include <ATen/ops/abs.h>
#include <ATen/ops/cos.h>
#include <ATen/ops/exp.h>
#include <ATen/ops/neg.h>
#include <ATen/ops/sin.h>
#include <torch/library.h>

#include <cstdlib>

using at::Tensor;
using Unary = Tensor(const Tensor&);

static Tensor sine(const Tensor& x) { return at::sin(x); }
static Tensor cosine(const Tensor& x) { return at::cos(x); }
static Tensor overloads(const Tensor& x) { return x.clone().add_(1).scatter(0, x, x, "add").mul(x.item<float>()); }
static void boxed(const c10::OperatorHandle&, torch::jit::Stack* stack) {
  stack->back() = at::neg(stack->back().toTensor());
}

static const std::string kept_name = "aten::a_name_too_long_for_a_small_string";
static const auto kept_handle = c10::Dispatcher::singleton().findSchemaOrThrow("aten::relu", "");
static const std::function<Unary> kept_function = [](const Tensor& x) { return at::exp(x); };

static Tensor globals(const Tensor& x) {
  c10::Dispatcher::singleton().findOp({kept_name, ""});
  return kept_function(kept_handle.typed<Unary>().call(x));
}

// An optimiser turns a string of eight bytes into an integer.
static Tensor short_name(const Tensor& x) {
  c10::Dispatcher::singleton().findSchema({"aten::mm", "out"});
  return x;
}

#define NAMESPACE_FROM_MACRO styles
TORCH_LIBRARY(NAMESPACE_FROM_MACRO, m) {
  m.set_python_module("styles");
  m.def("inferred", &sine);
  m.def(TORCH_SELECTIVE_SCHEMA("styles::selective(Tensor x) -> Tensor"), &cosine);
  m.def(torch::detail::SelectiveStr<false>("left_out(Tensor x) -> Tensor"), &cosine);
  m.def(torch::schema("parsed(Tensor x) -> Tensor", c10::AliasAnalysisKind::CONSERVATIVE));
  m.def("keyed", torch::dispatch(c10::kCPU, &overloads));
  m.impl("boxed", torch::CppFunction::makeFromBoxedFunction<&boxed>());
  m.impl("globals", &globals);
  m.impl("short_name", &short_name);
  for (const char* name : {"first", "second"}) {
    m.impl(name, &sine);
  }
}

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) { m.impl("tan.out", &cosine); }
TORCH_LIBRARY_IMPL(_, PrivateUse1, m) { m.fallback(torch::CppFunction::makeFallthrough()); }

void without_macro() {
  static auto library = std::make_unique<torch::Library>(torch::Library::FRAGMENT, "heap", std::nullopt, "", 0);
  library->def("op", &sine);
  auto local = MAKE_TORCH_LIBRARY(x);
  local.def("op", &cosine);
}

static auto legacy = torch::RegisterOperators("old::constructed", &sine)
                         .op("old::lambda", [](const Tensor& x) { return at::abs(x); })
                         .op("old::k", torch::RegisterOperators::options().kernel<Unary, &cosine>(c10::DispatchKey::CPU));

void from_the_environment(int number) {
  auto library = MAKE_TORCH_LIBRARY(computed);
  library.impl(std::getenv("NAME"), &sine);
  library.impl((std::string("op_") + std::to_string(number)).c_str(), &sine);
}
