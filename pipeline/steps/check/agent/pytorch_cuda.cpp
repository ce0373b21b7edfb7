// Passes if libtorch runs a kernel on the GPU, and has MAGMA and cuDNN.
#include <ATen/ATen.h>

#include <cstdio>

static bool holds(bool condition, const char* claim) {
  std::printf("%s: %s\n", claim, condition ? "yes" : "NO");
  return condition;
}

int main() {
  if (!holds(at::hasCUDA(), "CUDA is available")) return 1;
  bool ok = holds((at::ones({3, 5}, at::kCUDA) * 2).sum().item<float>() == 30.0f, "a kernel gives the right sum");
  ok &= holds(at::hasMAGMA(), "MAGMA is available");
  ok &= holds(at::globalContext().hasCuDNN(), "cuDNN is available");
  return ok ? 0 : 1;
}
