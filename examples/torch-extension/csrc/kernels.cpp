// The kernels that are plain functions. Each works along the last dimension.
#include <ATen/ops/add.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/mean.h>
#include <ATen/ops/mul.h>
#include <ATen/ops/ones_like.h>
#include <ATen/ops/roll.h>
#include <ATen/ops/sub.h>
#include <ATen/ops/sum.h>

#include "sigops.h"

namespace sigops {

at::Tensor scale_cpu(const at::Tensor& signal, double gain) {
  const at::Tensor input = signal.contiguous();
  at::Tensor output = at::empty_like(input);
  const float* from = input.const_data_ptr<float>();
  float* to = output.mutable_data_ptr<float>();
  for (int64_t i = 0; i < input.numel(); ++i) {
    to[i] = from[i] * static_cast<float>(gain);
  }
  return output;
}

at::Tensor energy(const at::Tensor& signal) {
  return at::sum(at::mul(signal, signal), {-1}, /*keepdim=*/true);
}

static at::Tensor power_by_squaring(const at::Tensor& base, int64_t exponent) {
  if (exponent == 0) {
    return at::ones_like(base);
  }
  const at::Tensor half = power_by_squaring(base, exponent / 2);
  const at::Tensor even = at::mul(half, half);
  return exponent % 2 ? at::mul(even, base) : even;
}

at::Tensor power(const at::Tensor& signal, int64_t exponent) {
  TORCH_CHECK(exponent >= 0, "the exponent must not be negative");
  return power_by_squaring(signal, exponent);
}

at::Tensor center(const at::Tensor& signal) {
  return at::sub(signal, at::mean(signal, {-1}, /*keepdim=*/true));
}

// `smooth` and `downsample` call each other, once for each level of a pyramid.
at::Tensor smooth(const at::Tensor& signal, int64_t levels) {
  const at::Tensor averaged = at::mul(at::add(signal, at::roll(signal, {-1}, {-1})), 0.5);
  return levels > 0 ? call("sigops::downsample", averaged, levels) : averaged;
}

at::Tensor downsample(const at::Tensor& signal, int64_t levels) {
  const at::Tensor halved = signal.slice(-1, 0, std::nullopt, 2).clone();
  return levels > 1 ? call("sigops::smooth", halved, levels - 1) : halved;
}

}  // namespace sigops
