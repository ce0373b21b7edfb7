#pragma once
#include <cstdint>

namespace slimarray {
using Scalar = std::int8_t;
}
