#pragma once
#include <saturate.h>
#include <slimarray/scalar.h>

namespace slimarray {
inline Scalar add(long a, long b) { return saturate<Scalar>(a + b); }
}
