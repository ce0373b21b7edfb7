// sigops::scale on NVIDIA GPUs.
#include <ATen/cuda/CUDAContext.h>
#include <ATen/ops/empty_like.h>
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAGuard.h>
#include <torch/library.h>

namespace sigops {
namespace {

__global__ void scale_kernel(const float* from, float* to, float gain, int64_t count) {
  const int64_t i = static_cast<int64_t>(blockIdx.x) * blockDim.x + threadIdx.x;
  if (i < count) {
    to[i] = from[i] * gain;
  }
}

at::Tensor scale_cuda(const at::Tensor& signal, double gain) {
  const c10::cuda::CUDAGuard guard(signal.device());
  const at::Tensor input = signal.contiguous();
  at::Tensor output = at::empty_like(input);
  if (const int64_t count = input.numel()) {
    constexpr int threads = 256;
    scale_kernel<<<(count + threads - 1) / threads, threads, 0, at::cuda::getCurrentCUDAStream()>>>(
        input.const_data_ptr<float>(), output.mutable_data_ptr<float>(), static_cast<float>(gain), count);
    C10_CUDA_KERNEL_LAUNCH_CHECK();
  }
  return output;
}

}  // namespace

TORCH_LIBRARY_IMPL(sigops, CUDA, library) {
  library.impl("scale", &scale_cuda);
}

}  // namespace sigops
