// Passes if libtorch was built with XNNPACK.
#include <ATen/Context.h>

#include <cstdio>

int main() {
  const bool available = at::globalContext().isXNNPACKAvailable();
  std::puts(available ? "libtorch has XNNPACK" : "libtorch was built without XNNPACK");
  return available ? 0 : 1;
}
