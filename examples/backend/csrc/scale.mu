// The kernel for the musa target.
#include <musa_runtime.h>

__global__ void scale_kernel(REAL* values, long count, REAL factor) {
  long i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) values[i] *= factor;
}

extern "C" int scale(REAL* values, long count, REAL factor) {
  if (count == 0) return 0;
  REAL* copy;
  size_t size = count * sizeof(REAL);
  if (musaMalloc(&copy, size) != musaSuccess) return 1;
  musaMemcpy(copy, values, size, musaMemcpyHostToDevice);
  scale_kernel<<<(count + 255) / 256, 256>>>(copy, count, factor);
  musaMemcpy(values, copy, size, musaMemcpyDeviceToHost);
  musaFree(copy);
  return musaGetLastError() != musaSuccess;
}
