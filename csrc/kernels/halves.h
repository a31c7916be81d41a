// Floats of 16 bits, which kernels widen to compute with. `simd()` gives the loops.
#pragma once

#include <cstdint>

namespace torch_ort {

// In the order of `element_code` in torch_ort/targets/cpu/kernels.py.
enum class Element : int64_t { kFloat, kHalf, kBFloat16 };

constexpr int64_t size_of(Element element) { return element == Element::kFloat ? 4 : 2; }

inline const void* advanced(const void* data, Element element, int64_t count) {
  return static_cast<const char*>(data) + count * size_of(element);
}

struct HalfLoops {
  void (*widen)(const void* from, Element element, float* to, int64_t n);
  void (*narrow)(const float* from, Element element, void* to, int64_t n);
  // For kernels that stand for several 16-bit ops, each of which rounds its result.
  void (*round)(Element element, float* x, int64_t n);
};

}  // namespace torch_ort
