// The loops of elementwise.h, for vectors of kLanes floats.

void interpret(const Instruction* code, size_t length, const Register* registers, size_t count) {
  for (const Instruction* instruction = code; instruction < code + length; ++instruction) {
    float* result = registers[instruction->result].data;
    Register first = registers[instruction->a], second = registers[instruction->b],
             third = registers[instruction->c];
    switch (instruction->op) {
#define CASE(name, expression)                                           \
  case Opcode::name:                                                     \
    _Pragma("GCC unroll 2") for (size_t i = 0; i < count; i += kLanes) { \
      [[maybe_unused]] Floats a = load(first.data + (i & first.mask));   \
      [[maybe_unused]] Floats b = load(second.data + (i & second.mask)); \
      [[maybe_unused]] Floats c = load(third.data + (i & third.mask));   \
      store(result + i, expression);                                     \
    }                                                                    \
    break;
      CASE(Add, a + b)
      CASE(Sub, a - b)
      CASE(Mul, a * b)
      CASE(Div, a / b)
      CASE(Neg, -a)
      CASE(Abs, abs(a))
      CASE(Sqrt, sqrt(a))
      CASE(Reciprocal, 1 / a)
      CASE(Max, maximum(a, b))
      CASE(Min, minimum(a, b))
      CASE(Relu, a < 0 ? Floats{} : a)
      CASE(Clip, minimum(maximum(a, b), c))
      CASE(Exp, exp(a))
      CASE(Log, log(a))
      CASE(Pow, pow(a, b))
      CASE(Tanh, tanh(a))
      CASE(Erf, erf(a))
      CASE(Sin, wave<false>(a))
      CASE(Cos, wave<true>(a))
      CASE(Tan, wave<false>(a) / wave<true>(a))
      CASE(Floor, floor(a))
      CASE(Ceil, -floor(-a))
      CASE(Round, nearest(a))
      CASE(Mod, fmod(a, b))
      CASE(Where, a != 0 ? b : c)
      CASE(Less, truth(a < b))
      CASE(LessOrEqual, truth(a <= b))
      CASE(Greater, truth(a > b))
      CASE(GreaterOrEqual, truth(a >= b))
      CASE(Equal, truth(a == b))
      CASE(And, a * b)
      CASE(Or, truth(a + b != 0))
      CASE(Xor, truth(a != b))
      CASE(Not, 1 - a)
      CASE(IsNaN, truth(a != a))
      CASE(Identity, a)
      CASE(Cast, a)
      CASE(ToBool, truth(a != 0))
      CASE(ToHalf, rounded<c10::Half>(a))
      CASE(ToBFloat16, rounded<c10::BFloat16>(a))
#undef CASE
    }
  }
}

void from_bools(float* __restrict to, const uint8_t* __restrict from, size_t count) {
  for (size_t i = 0; i < count; ++i) to[i] = from[i] != 0;
}

void to_bools(uint8_t* __restrict to, const float* __restrict from, size_t count) {
  for (size_t i = 0; i < count; ++i) to[i] = from[i] != 0;
}

void fill(float* to, float value, size_t count) {
  for (size_t i = 0; i < count; ++i) to[i] = value;
}

constexpr ElementwiseLoops kElementwiseLoops{interpret, from_bools, to_bools, fill};
