// Ways in which a name or a function reaches its use. With helpers.cpp, against the stand-in.
#include "helpers.h"

using at::Tensor;

static Tensor sine(const Tensor& x) { return x.sin(); }
static Tensor same_name_in_both_files(const Tensor& x) { return x.cos(); }
static Tensor first(const Tensor& x) { return call_twice_removed("other::one", x); }
static Tensor second(const Tensor& x) { return call_twice_removed("other::two.overload", x); }
static Tensor either(const Tensor& x) { return call(x.data ? "other::one" : "other::two", x); }
static Tensor returned(const Tensor& x) { return call(name_as_string().c_str(), call(name_as_pointer(), x)); }
static Tensor member(const Tensor& x) { return Caller("other::member").run(x); }
static Tensor recursive(const Tensor& x) { return call_repeatedly("other::again", x, 3); }
static Tensor overloads(const Tensor& x) {
  using namespace at::_ops;
  return sum_dim_IntList::call(sum_to_size::call(add__Tensor::call(x)));
}

static Tensor (*const table[])(const Tensor&) = {&sine, &same_name_in_both_files};
static Tensor from_table(const Tensor& x) { return table[x.data != nullptr](x); }
static Tensor from_hook(const Tensor& x) { return hook(x); }
static Tensor from_virtual(const Tensor& x) { return make_layer()->forward(x); }

static const c10::OperatorHandle handle = c10::Dispatcher::singleton().findSchema({"aten::mm", "out"});
static Tensor from_handle(const Tensor& x) { return handle.call(x); }

TORCH_LIBRARY_FRAGMENT(flow, m) {
  m.def("  spaced.overload (Tensor x) -> Tensor", &sine).impl("flow::qualified", &sine);
  m.impl("local", &same_name_in_both_files);
  m.impl("first", &first).impl("second", &second).impl("either", &either);
  m.impl("returned", &returned).impl("member", &member).impl("recursive", &recursive);
  m.impl("overloads", &overloads);
  m.impl("table", &from_table).impl("hook", &from_hook).impl("virtual", &from_virtual).impl("handle", &from_handle);
  m.impl("leaf", [](const Tensor& x) { return x; });
  m.impl("itself", [](const Tensor& x) { return call("flow::itself", x); });
  const auto captured = c10::Dispatcher::singleton().findSchemaOrThrow("other::captured", "");
  m.impl("captured", [captured](const Tensor& x) { return captured.call(x); });
  register_one(m, "given_sine", &sine);
  register_one(m, "given_first", &first);
}

TORCH_LIBRARY_FRAGMENT(z, m) { register_one(m, "short", &sine); }

namespace torch::jit {
Tensor visible(const Tensor& x) { return call("flow::first", x); }
__attribute__((visibility("hidden"))) Tensor hidden(const Tensor& x) { return call("flow::second", x); }
}  // namespace torch::jit

namespace app {
Tensor main(const Tensor& x) { return call("flow::leaf", x); }
}  // namespace app
