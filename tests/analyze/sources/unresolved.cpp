// Names that no static analysis can know. None of their parts may be taken for an operator.
#include <torch/library.h>

#include <cstdio>
#include <cstdlib>

#define KEPT __attribute__((noinline))

using at::Tensor;

Tensor elsewhere(const Tensor& x);
static Tensor sine(const Tensor& x) { return x.sin(); }

KEPT void from_environment(torch::Library& m) { m.impl(std::getenv("VARIABLE"), &sine); }
KEPT void with_default(torch::Library& m) { m.impl(std::getenv("VARIABLE") ?: "fallback", &sine); }
KEPT void numbered(torch::Library& m, int n) { m.impl(("op_" + std::to_string(n)).c_str(), &sine); }
KEPT void joined(torch::Library& m) { m.impl((std::string("op_") + "one").c_str(), &sine); }
KEPT void printed(torch::Library& m, int n) {
  char name[32] = "unprinted";
  std::snprintf(name, sizeof name, "op_%d", n);
  m.impl(name, &sine);
}
void never_called(torch::Library& m) { m.impl("no_namespace", &sine); }

Tensor calls_anything(const Tensor& x) {
  return c10::Dispatcher::singleton().findSchemaOrThrow(static_cast<const char*>(x.data), "").call(x);
}
Tensor not_a_kernel(const char* name, const Tensor& x) {
  return c10::Dispatcher::singleton().findSchemaOrThrow(name, "").call(x);
}

static c10::OperatorHandle handle;
void finds_handle() { handle = c10::Dispatcher::singleton().findSchemaOrThrow(std::getenv("VARIABLE"), ""); }

TORCH_LIBRARY_FRAGMENT(open, m) {
  m.impl("uses_handle", [](const Tensor& x) { return handle.call(x); });
  from_environment(m);
  with_default(m);
  numbered(m, std::rand());
  joined(m);
  printed(m, std::rand());
  m.impl("calls_anything", &calls_anything);
  m.impl("no_body", &elsewhere);
  m.impl("future", [](const Tensor& x) { return at::_ops::from_the_future_Tensor::call(x); });
}
