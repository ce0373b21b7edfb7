#pragma once
#include <torch/library.h>

using Kernel = at::Tensor (*)(const at::Tensor&);

at::Tensor call(const char* name, const at::Tensor& x);
at::Tensor call_twice_removed(const std::string& name, const at::Tensor& x);
at::Tensor call_repeatedly(const char* name, const at::Tensor& x, int times);
const char* name_as_pointer();
std::string name_as_string();
void register_one(torch::Library& m, const char* name, Kernel kernel);
extern Kernel hook;

struct Caller {
  explicit Caller(const char* name);
  at::Tensor run(const at::Tensor& x) const;
  const char* name;
};

struct Layer {
  virtual at::Tensor forward(const at::Tensor& x) = 0;
};
Layer* make_layer();
