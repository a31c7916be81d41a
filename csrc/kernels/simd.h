// Loops that are compiled once for each instruction set, of which the best is chosen at run time.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>

#include "kernels/elementwise.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace torch_ort {

struct Simd {
  // The floats in one vector.
  size_t lanes;
  // Runs the instructions over `count` floats of each register, a multiple of kWidestVector.
  void (*interpret)(const Instruction* code, size_t length, const Register* registers, size_t count);
  void (*from_bools)(float* to, const uint8_t* from, size_t count);
  void (*to_bools)(uint8_t* to, const float* from, size_t count);
  void (*fill)(float* to, float value, size_t count);
};

// TORCH_ORT_SIMD=baseline or avx2 chooses a lesser set than the CPU has.
const Simd& simd();

}  // namespace torch_ort
