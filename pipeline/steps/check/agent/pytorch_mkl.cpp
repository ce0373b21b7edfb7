// Passes if libtorch was built with MKL.
#include <ATen/Context.h>

#include <cstdio>

int main() {
  const bool available = at::hasMKL();
  std::puts(available ? "libtorch has MKL" : "libtorch was built without MKL");
  return available ? 0 : 1;
}
