// The kernel of `pipeline doctor --gpu`. It exits 0 if the only visible GPU computes the right values.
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

#include <stdio.h>
#include <stdlib.h>

enum { kBlocks = 64, kThreads = 256, kCount = kBlocks * kThreads };

__global__ void square(int* values) {
  const int i = blockIdx.x * kThreads + threadIdx.x;
  values[i] *= values[i];
}

static void check(GPU(Error_t) status) {
  if (status == GPU(Success)) return;
  puts(GPU(GetErrorString)(status));
  exit(1);
}

int main() {
  static int values[kCount];
  int* on_gpu;
  for (int i = 0; i < kCount; ++i) values[i] = i;
  check(GPU(Malloc)(&on_gpu, sizeof values));
  check(GPU(Memcpy)(on_gpu, values, sizeof values, GPU(MemcpyHostToDevice)));
  square<<<kBlocks, kThreads>>>(on_gpu);
  check(GPU(GetLastError)());
  check(GPU(Memcpy)(values, on_gpu, sizeof values, GPU(MemcpyDeviceToHost)));
  for (int i = 0; i < kCount; ++i)
    if (values[i] != i * i) return printf("it computed %d as the square of %d\n", values[i], i), 1;
  printf("a kernel computed %d right values\n", kCount);
}
