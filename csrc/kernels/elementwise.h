// The kernel for connected elementwise nodes: an interpreter whose registers are tiles small enough to stay
// in cache.
#pragma once

#include <cstddef>
#include <cstdint>

namespace torch_ort {

// ONNX ops on float32, with truth values as 0 and 1. "Cast" is from bool or from 16 bits, and those that
// begin with "To" are casts that leave a float32.
// clang-format off
#define TORCH_ORT_OPCODES(X)                                                                             \
  X(Add) X(Sub) X(Mul) X(Div) X(Neg) X(Abs) X(Sqrt) X(Reciprocal) X(Max) X(Min) X(Relu) X(Clip) X(Exp)   \
  X(Log) X(Pow) X(Tanh) X(Erf) X(Sin) X(Cos) X(Tan) X(Floor) X(Ceil) X(Round) X(Where) X(Less)           \
  X(LessOrEqual) X(Greater) X(GreaterOrEqual) X(Equal) X(And) X(Or) X(Xor) X(Not) X(IsNaN) X(Identity)   \
  X(Cast) X(ToBool) X(ToHalf) X(ToBFloat16) X(Mod)
// clang-format on

enum class Opcode : int64_t {
#define X(name) name,
  TORCH_ORT_OPCODES(X)
#undef X
};

struct Instruction {
  Opcode op;
  int64_t result, a, b, c;
};

// Tiles are computed in multiples of this many floats, the widest vector.
inline constexpr int64_t kWidestVector = 16;

// A tile, or with a mask of 0 a scalar, repeated over one vector.
struct Register {
  float* data;
  size_t mask;
};

struct ElementwiseLoops {
  // Runs the instructions over `count` floats of each register, a multiple of kWidestVector.
  void (*interpret)(const Instruction* code, size_t length, const Register* registers, size_t count);
  void (*from_bools)(float* to, const uint8_t* from, size_t count);
  void (*to_bools)(uint8_t* to, const float* from, size_t count);
  void (*fill)(float* to, float value, size_t count);
};

}  // namespace torch_ort
