#include "kernels/simd.h"

#include <c10/util/BFloat16.h>
#include <c10/util/Half.h>

#include <bit>
#include <concepts>
#include <cstdlib>
#include <cstring>
#include <limits>
#include <numbers>
#include <span>
#include <string_view>

#ifdef TORCH_ORT_CAN_RETARGET
#include <immintrin.h>
#endif

namespace torch_ort {
namespace {

namespace baseline {
constexpr size_t kLanes = 4;
#include "kernels/simd_loops.inc"
}  // namespace baseline

#ifdef TORCH_ORT_CAN_RETARGET
#pragma GCC push_options
#pragma GCC target("avx2,fma,f16c")
namespace avx2 {
constexpr size_t kLanes = 8;
#define TORCH_ORT_SQRT _mm256_sqrt_ps
#define TORCH_ORT_WIDEN(from) _mm256_cvtps_pd(_mm_loadu_ps(from))
#define TORCH_ORT_FROM_HALVES(from) _mm256_cvtph_ps(_mm_loadu_si128((const __m128i*)(from)))
#define TORCH_ORT_FROM_SHORTS(from) _mm256_cvtepu16_epi32(_mm_loadu_si128((const __m128i*)(from)))
#define TORCH_ORT_TO_HALVES(x) _mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT)
#define TORCH_ORT_FROM_BYTES(from) _mm256_cvtepi8_epi32(_mm_loadl_epi64((const __m128i*)(from)))
#define TORCH_ORT_REPEAT_16_BYTES(from) _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i*)(from)))
#define TORCH_ORT_LOAD_SOME(from, count) _mm256_maskload_ps(from, (__m256i)(lane_numbers() < (int)(count)))
#include "kernels/simd_loops.inc"
#undef TORCH_ORT_SQRT
#undef TORCH_ORT_WIDEN
#undef TORCH_ORT_FROM_HALVES
#undef TORCH_ORT_FROM_SHORTS
#undef TORCH_ORT_TO_HALVES
#undef TORCH_ORT_FROM_BYTES
#undef TORCH_ORT_REPEAT_16_BYTES
#undef TORCH_ORT_LOAD_SOME
}  // namespace avx2
#pragma GCC target("avx512f,avx512bw,avx512dq,avx512vl")
namespace avx512 {
constexpr size_t kLanes = 16;
#define TORCH_ORT_SQRT(x) _mm512_maskz_sqrt_ps(0xffff, x)
#define TORCH_ORT_WIDEN(from) _mm512_maskz_cvtps_pd(0xff, _mm256_loadu_ps(from))
#define TORCH_ORT_FROM_HALVES(from) _mm512_maskz_cvtph_ps(0xffff, _mm256_loadu_si256((const __m256i*)(from)))
#define TORCH_ORT_FROM_SHORTS(from) \
  _mm512_maskz_cvtepu16_epi32(0xffff, _mm256_loadu_si256((const __m256i*)(from)))
#define TORCH_ORT_TO_HALVES(x) _mm512_maskz_cvtps_ph(0xffff, x, _MM_FROUND_TO_NEAREST_INT)
#define TORCH_ORT_FROM_BYTES(from) _mm512_maskz_cvtepi8_epi32(0xffff, _mm_loadu_si128((const __m128i*)(from)))
#define TORCH_ORT_REPEAT_16_BYTES(from) \
  _mm512_maskz_broadcast_i32x4(0xffff, _mm_loadu_si128((const __m128i*)(from)))
// Of AVX512-BF16, which the compiler must not assume elsewhere.
#define TORCH_ORT_ADD_PAIRS(sums, a, b) asm("vdpbf16ps %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b))
#define TORCH_ORT_LOAD_SOME(from, count) _mm512_maskz_loadu_ps((1 << (count)) - 1, from)
#define TORCH_ORT_STORE_SOME(to, x, count) _mm512_mask_storeu_ps(to, (1 << (count)) - 1, x)
#include "kernels/simd_loops.inc"
#undef TORCH_ORT_SQRT
#undef TORCH_ORT_WIDEN
#undef TORCH_ORT_FROM_HALVES
#undef TORCH_ORT_FROM_SHORTS
#undef TORCH_ORT_TO_HALVES
#undef TORCH_ORT_FROM_BYTES
#undef TORCH_ORT_REPEAT_16_BYTES
#undef TORCH_ORT_ADD_PAIRS
#undef TORCH_ORT_LOAD_SOME
#undef TORCH_ORT_STORE_SOME
}  // namespace avx512
#pragma GCC pop_options
#endif

InstructionSet choose() {
#ifdef TORCH_ORT_CAN_RETARGET
  __builtin_cpu_init();
  const char* setting = std::getenv("TORCH_ORT_SIMD");
  std::string_view limit = setting ? setting : "";
  bool has_avx2 =
      __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("f16c");
  if (limit == "baseline" || !has_avx2) return InstructionSet::Baseline;
  bool has_avx512 = __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
                    __builtin_cpu_supports("avx512vl");
  return has_avx512 && limit != "avx2" ? InstructionSet::Avx512 : InstructionSet::Avx2;
#else
  return InstructionSet::Baseline;
#endif
}

bool prefers_pairs() {
#ifdef TORCH_ORT_CAN_RETARGET
  if (kInstructionSet == InstructionSet::Avx512) return __builtin_cpu_supports("avx512bf16");
#endif
  return kInstructionSet == InstructionSet::Baseline;
}

}  // namespace

const InstructionSet kInstructionSet = choose();
const bool kPrefersPairs = prefers_pairs();

const Simd& simd() {
#ifdef TORCH_ORT_CAN_RETARGET
  if (kInstructionSet == InstructionSet::Avx512) return avx512::kLoops;
  if (kInstructionSet == InstructionSet::Avx2) return avx2::kLoops;
#endif
  return baseline::kLoops;
}

}  // namespace torch_ort
