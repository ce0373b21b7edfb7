#if defined(__HIPCC__)
#include <hip/hip_runtime.h>
#define GPU(name) hip##name
#elif defined(__MUSACC__)
#include <musa_runtime.h>
#define GPU(name) musa##name
#else
#include <cuda_runtime.h>
#define GPU(name) cuda##name
#endif

#include <stdexcept>

#include "kernels.h"
#include "tinymath/tinymath.h"

namespace tinyops {

constexpr int kThreads = 256;

void check(GPU(Error_t) status) {
  if (status != GPU(Success)) throw std::runtime_error(GPU(GetErrorString)(status));
}

// A copy of host values on the GPU, for a kernel to change in place.
struct Buffer {
  Buffer(const float* values, long count) : bytes(count * sizeof(float)) {
    check(GPU(Malloc)(&data, bytes));
    check(GPU(Memcpy)(data, values, bytes, GPU(MemcpyHostToDevice)));
  }
  Buffer(const Buffer&) = delete;
  ~Buffer() { static_cast<void>(GPU(Free)(data)); }

  void read(float* values) const {
    check(GPU(GetLastError)());
    check(GPU(Memcpy)(values, data, bytes, GPU(MemcpyDeviceToHost)));
  }

  size_t bytes;
  float* data = nullptr;
};

__global__ void gelu_kernel(float* values, long count) {
  const long i = static_cast<long>(blockIdx.x) * kThreads + threadIdx.x;
  if (i < count) values[i] = tinymath::gelu(values[i]);
}

// The maximum or the sum of one value from each thread of the block.
template <bool kMaximum>
__device__ float reduce(float value) {
  __shared__ float partial[kThreads];
  partial[threadIdx.x] = value;
  __syncthreads();
  for (unsigned half = kThreads / 2; half > 0; half /= 2) {
    if (threadIdx.x < half) {
      const float a = partial[threadIdx.x], b = partial[threadIdx.x + half];
      partial[threadIdx.x] = kMaximum ? fmaxf(a, b) : a + b;
    }
    __syncthreads();
  }
  return partial[0];
}

// One block for each row.
__global__ void softmax_kernel(float* values, long columns) {
  float* row = values + blockIdx.x * columns;
  float shift = -INFINITY, total = 0;
  for (long i = threadIdx.x; i < columns; i += kThreads) shift = fmaxf(shift, row[i]);
  shift = reduce<true>(shift);
  for (long i = threadIdx.x; i < columns; i += kThreads) total += row[i] = expf(row[i] - shift);
  total = reduce<false>(total);
  for (long i = threadIdx.x; i < columns; i += kThreads) row[i] /= total;
}

void gelu(const float* in, float* out, long count) {
  Buffer buffer(in, count);
  gelu_kernel<<<(count + kThreads - 1) / kThreads, kThreads>>>(buffer.data, count);
  buffer.read(out);
}

void softmax(const float* in, float* out, long rows, long columns) {
  Buffer buffer(in, rows * columns);
  softmax_kernel<<<rows, kThreads>>>(buffer.data, columns);
  buffer.read(out);
}

}  // namespace tinyops
