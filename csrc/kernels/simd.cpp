#include "kernels/simd.h"

#include <cstdlib>
#include <string_view>

#if defined(__x86_64__) && !defined(__clang__)
#define TORCH_ORT_CAN_RETARGET
#endif

namespace torch_ort {
namespace {

namespace baseline {
constexpr size_t kLanes = 4;
#include "kernels/simd_loops.inc"
}  // namespace baseline

#ifdef TORCH_ORT_CAN_RETARGET
#pragma GCC push_options
#pragma GCC target("avx2,fma")
namespace avx2 {
constexpr size_t kLanes = 8;
#define TORCH_ORT_SQRT _mm256_sqrt_ps
#include "kernels/simd_loops.inc"
#undef TORCH_ORT_SQRT
}  // namespace avx2
#pragma GCC target("avx512f,avx512bw,avx512dq,avx512vl")
namespace avx512 {
constexpr size_t kLanes = 16;
#define TORCH_ORT_SQRT(x) _mm512_maskz_sqrt_ps(0xffff, x)
#include "kernels/simd_loops.inc"
#undef TORCH_ORT_SQRT
}  // namespace avx512
#pragma GCC pop_options
#endif

const Simd& choose() {
#ifdef TORCH_ORT_CAN_RETARGET
  const char* setting = std::getenv("TORCH_ORT_SIMD");
  std::string_view limit = setting ? setting : "";
  if (limit == "baseline" || !__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma"))
    return baseline::kLoops;
  bool has_avx512 = __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
                    __builtin_cpu_supports("avx512vl");
  return has_avx512 && limit != "avx2" ? avx512::kLoops : avx2::kLoops;
#else
  return baseline::kLoops;
#endif
}

}  // namespace

const Simd& simd() {
  static const Simd& chosen = choose();
  return chosen;
}

}  // namespace torch_ort
