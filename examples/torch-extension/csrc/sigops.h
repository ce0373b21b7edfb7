// What the source files of sigops share.
#pragma once

#include <ATen/core/Tensor.h>

namespace torch {
class Library;
}

namespace sigops {

// kernels.cpp
at::Tensor scale_cpu(const at::Tensor& signal, double gain);
at::Tensor energy(const at::Tensor& signal);
at::Tensor power(const at::Tensor& signal, int64_t exponent);
at::Tensor center(const at::Tensor& signal);
at::Tensor downsample(const at::Tensor& signal, int64_t levels);
at::Tensor smooth(const at::Tensor& signal, int64_t levels);

// dispatch.cpp
at::Tensor call(const char* name, const at::Tensor& signal);
at::Tensor call(const char* name, const at::Tensor& signal, int64_t levels);
void register_pyramid(torch::Library& library);

}  // namespace sigops
