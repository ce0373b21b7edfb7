#include "kernels.h"
#include "tinymath/tinymath.h"

namespace tinyops {

void gelu(const float* in, float* out, long count) {
  for (long i = 0; i < count; ++i) out[i] = tinymath::gelu(in[i]);
}

void softmax(const float* in, float* out, long rows, long columns) {
  for (long row = 0; row < rows; ++row, in += columns, out += columns) {
    const float shift = tinymath::largest(in, columns);
    double total = 0;
    for (long i = 0; i < columns; ++i) total += out[i] = expf(in[i] - shift);
    for (long i = 0; i < columns; ++i) out[i] /= total;
  }
}

}  // namespace tinyops
