#pragma once

// One of cpu.cpp and gpu.cu defines these. The pointers are the host's.
namespace tinyops {

void gelu(const float* in, float* out, long count);
void softmax(const float* in, float* out, long rows, long columns);

}  // namespace tinyops
