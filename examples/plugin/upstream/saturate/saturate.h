#pragma once
#include <limits>

template <typename T>
T saturate(long value) {
  using Limits = std::numeric_limits<T>;
  return value < Limits::min() ? Limits::min() : value > Limits::max() ? Limits::max() : value;
}
