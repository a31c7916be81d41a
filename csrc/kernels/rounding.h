// For kernels that stand for several 16-bit ops, each of which rounds its result.
#pragma once

#include <c10/util/BFloat16.h>
#include <c10/util/Half.h>

#include <cstdint>

namespace torch_ort {

enum class Rounding : int64_t { kNone, kHalf, kBFloat16 };

template <class T>
void round_to(float* x, int64_t n) {
  for (int64_t i = 0; i < n; ++i) x[i] = T(x[i]);
}

inline void round_row(Rounding rounding, float* x, int64_t n) {
  if (rounding == Rounding::kHalf) round_to<c10::Half>(x, n);
  if (rounding == Rounding::kBFloat16) round_to<c10::BFloat16>(x, n);
}

}  // namespace torch_ort
