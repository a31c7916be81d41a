// Random numbers, bit for bit those of torch_ort/primitives/random.py.
#include "kernels/kernel.h"
#include "kernels/simd.h"

namespace torch_ort {
namespace {

constexpr uint64_t kGamma = 0x9e3779b97f4a7c15;
constexpr int64_t kCostOfADraw = 3;

// The finaliser of SplitMix64.
inline uint64_t mix(uint64_t x) {
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
  x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
  return x ^ (x >> 31);
}

void draw_uniform(float* to, int64_t count, uint64_t state) {
  for (int64_t i = 0; i < count; ++i, state += kGamma)
    to[i] = static_cast<int32_t>(mix(state) >> 40) * 0x1p-24f;
}

void draw_chance(uint8_t* to, int64_t count, uint64_t state, int64_t threshold) {
  for (int64_t i = 0; i < count; ++i, state += kGamma)
    to[i] = static_cast<int64_t>(mix(state) >> 11) < threshold;
}

// Inputs: the shape, and the key.
struct Uniform {
  explicit Uniform(Ort::ConstKernelInfo) {}

  void compute(const Context& context) const {
    Dims shape(context.input(0).as<int64_t>(), context.input(0).shape[0]);
    uint64_t key = *context.input(1).as<uint64_t>();
    float* result = context.output(0, shape);
    context.parallel_for(product(shape), kCostOfADraw, [&](int64_t begin, int64_t end) {
      vectorized<draw_uniform, InstructionSet::Avx512>(result + begin, end - begin, key + begin * kGamma);
    });
  }
};

// Inputs: the shape, the key, and the probability of true times 2^53.
struct Chance {
  explicit Chance(Ort::ConstKernelInfo) {}

  void compute(const Context& context) const {
    Dims shape(context.input(0).as<int64_t>(), context.input(0).shape[0]);
    uint64_t key = *context.input(1).as<uint64_t>();
    int64_t threshold = *context.input(2).as<int64_t>();
    auto* result = context.output<uint8_t>(0, shape);
    context.parallel_for(product(shape), kCostOfADraw, [&](int64_t begin, int64_t end) {
      vectorized<draw_chance, InstructionSet::Avx512>(result + begin, end - begin, key + begin * kGamma,
                                                      threshold);
    });
  }
};

Registration<Uniform> uniform("Uniform");
Registration<Chance> chance("Chance");

}  // namespace
}  // namespace torch_ort
