#include <loom/compile.h>

#include <cstdio>

int main() { std::printf("demo: %s, %s\n", loom::lower("conv"), loom::lower("matmul")); }
