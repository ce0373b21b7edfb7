#include "helpers.h"

using at::Tensor;

Tensor call(const char* name, const Tensor& x) {
  return c10::Dispatcher::singleton().findSchemaOrThrow(name, "").call(x);
}
Tensor call_twice_removed(const std::string& name, const Tensor& x) { return call(name.c_str(), x); }
Tensor call_repeatedly(const char* name, const Tensor& x, int times) {
  return times ? call(name, call_repeatedly(name, x, times - 1)) : x;
}
const char* name_as_pointer() { return "other::pointer"; }
std::string name_as_string() { return "other::a_string_of_some_length"; }
void register_one(torch::Library& m, const char* name, Kernel kernel) { m.impl(name, kernel); }

Caller::Caller(const char* name) : name(name) {}
Tensor Caller::run(const Tensor& x) const { return call(name, x); }

static Tensor same_name_in_both_files(const Tensor& x) { return x.exp(); }
Kernel hook;
void set_hook(Kernel kernel) { hook = kernel; }
void install_hook() { set_hook(&same_name_in_both_files); }

struct Negate : Layer {
  Tensor forward(const Tensor& x) override { return x.neg(); }
};
Layer* make_layer() { return new Negate; }
