#include "tinymath/tinymath.h"

namespace tinymath {

float largest(const float* values, long count) { return *std::max_element(values, values + count); }

}  // namespace tinymath
