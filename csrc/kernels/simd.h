// The one choice of an instruction set, made when the library is loaded, and the two ways to compile for it.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/elementwise.h"
#include "kernels/gates.h"
#include "kernels/matrix.h"
#include "kernels/rows.h"

#if defined(__x86_64__) && !defined(__clang__)
#define TORCH_ORT_CAN_RETARGET
#endif

namespace torch_ort {

enum class InstructionSet { Baseline, Avx2, Avx512 };

// The best that the CPU has. TORCH_ORT_SIMD=baseline or avx2 chooses a lesser one.
extern const InstructionSet kInstructionSet;

// Whether `multiply_pairs` is the faster way with bfloat16s: by an instruction of its own, or as the baseline
// has none to widen them.
extern const bool kPrefersPairs;

// Loops that are written for any number of lanes, and use as many as the instruction set has.
struct Simd {
  ElementwiseLoops elementwise;
  HalfLoops halves;
  RowLoops rows;
  ProductLoops products;
  GateLoops gates;
};

const Simd& simd();

template <auto loop, InstructionSet kWidest, class = decltype(loop)>
struct Vectorized;

template <auto loop, InstructionSet kWidest, class Result, class... Parameters>
struct Vectorized<loop, kWidest, Result (*)(Parameters...)> {
  Result operator()(Parameters... arguments) const {
#ifdef TORCH_ORT_CAN_RETARGET
    if constexpr (kWidest == InstructionSet::Avx512) {
      if (kInstructionSet == InstructionSet::Avx512) return avx512(arguments...);
    }
    if (kInstructionSet != InstructionSet::Baseline) return avx2(arguments...);
#endif
    return baseline(arguments...);
  }

 private:
  [[gnu::flatten, gnu::noinline]] static Result baseline(Parameters... arguments) {
    return loop(arguments...);
  }

#ifdef TORCH_ORT_CAN_RETARGET
  // With no fused multiply-add, so that it rounds as the baseline does.
  [[gnu::flatten, gnu::noinline, gnu::target("avx2")]]
  static Result avx2(Parameters... arguments) {
    return loop(arguments...);
  }

  [[gnu::flatten, gnu::noinline, gnu::target("avx512f,avx512bw,avx512dq,avx512vl")]]
  static Result avx512(Parameters... arguments) {
    return loop(arguments...);
  }
#endif
};

// The function `loop`, compiled with all that it calls for each instruction set up to `kWidest`. It suits
// plain loops, and vectors whose length is fixed by a layout or by the order of a sum.
template <auto loop, InstructionSet kWidest = InstructionSet::Avx2>
inline constexpr Vectorized<loop, kWidest> vectorized;

}  // namespace torch_ort
