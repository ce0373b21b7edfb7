// Prints the calls for a model file, which names one layer on each line.
#include <cstdio>

#include "loom/compile.h"

int main(int argc, char** argv) {
  std::FILE* model = argc == 2 ? std::fopen(argv[1], "r") : nullptr;
  if (!model) {
    std::fputs("usage: loomopt MODEL\n", stderr);
    return 2;
  }
  for (char layer[32]; std::fscanf(model, "%31s", layer) == 1;) {
    const char* function = loom::lower(layer);
    if (!function) {
      std::fprintf(stderr, "unknown layer %s\n", layer);
      return 1;
    }
    std::printf("%s(x);\n", function);
  }
}
