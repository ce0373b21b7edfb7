#include "loom/compile.h"

int main() { return loom::lower("relu") && !loom::lower("softmax") ? 0 : 1; }
