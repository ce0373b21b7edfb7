#pragma once

#include <math.h>

namespace tinymath {

// The exact GELU: x times the normal distribution's CDF at x.
inline float gelu(float x) { return 0.5f * x * (1.0f + erff(x * 0.70710678f)); }

// The largest of `count` values. There must be at least one.
float largest(const float* values, long count);

}  // namespace tinymath
