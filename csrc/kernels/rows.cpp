#include "kernels/rows.h"

#include "kernels/simd.h"

#if defined(__x86_64__) && !defined(__clang__)
#define TORCH_ORT_CAN_RETARGET
#endif

namespace torch_ort {
namespace {

namespace baseline {
constexpr size_t kLanes = 4;
#include "kernels/row_loops.inc"
}  // namespace baseline

#ifdef TORCH_ORT_CAN_RETARGET
#pragma GCC push_options
#pragma GCC target("avx2,fma")
namespace avx2 {
constexpr size_t kLanes = 8;
#define TORCH_ORT_WIDEN(from) _mm256_cvtps_pd(_mm_loadu_ps(from))
#include "kernels/row_loops.inc"
#undef TORCH_ORT_WIDEN
}  // namespace avx2
#pragma GCC target("avx512f,avx512bw,avx512dq,avx512vl")
namespace avx512 {
constexpr size_t kLanes = 16;
#define TORCH_ORT_WIDEN(from) _mm512_maskz_cvtps_pd(0xff, _mm256_loadu_ps(from))
#include "kernels/row_loops.inc"
#undef TORCH_ORT_WIDEN
}  // namespace avx512
#pragma GCC pop_options
#endif

const RowLoops& choose() {
#ifdef TORCH_ORT_CAN_RETARGET
  if (simd().lanes == avx512::kLanes) return avx512::kLoops;
  if (simd().lanes == avx2::kLanes) return avx2::kLoops;
#endif
  return baseline::kLoops;
}

}  // namespace

const RowLoops& row_loops() {
  static const RowLoops& chosen = choose();
  return chosen;
}

}  // namespace torch_ort
