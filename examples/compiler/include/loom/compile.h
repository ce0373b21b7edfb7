#pragma once

/// The loom compiler.
namespace loom {

/// Chooses the function that computes a layer.
/// \param layer "conv", "matmul" or "relu"
/// \return the function's name, or null for an unknown layer
const char* lower(const char* layer);

}  // namespace loom
