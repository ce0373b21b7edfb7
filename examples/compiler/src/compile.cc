#include "loom/compile.h"

#include <cstring>

namespace loom {

const char* lower(const char* layer) {
  if (!std::strcmp(layer, "conv")) {
    if (WITH_CUDA) return WITH_CUDNN ? "cudnn_conv" : "cuda_conv";
    return WITH_MKLDNN ? "mkldnn_conv" : "loop_conv";
  }
  if (!std::strcmp(layer, "matmul")) {
    if (WITH_CUDA) return "cuda_matmul";
    return WITH_MKL_CBLAS ? "cblas_matmul" : "loop_matmul";
  }
  return std::strcmp(layer, "relu") ? nullptr : "relu";
}

}  // namespace loom
