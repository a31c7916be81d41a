#include "record/formulas.h"

#include <c10/util/TypeCast.h>

#include <bit>
#include <cmath>

namespace torch_ort {

// clang-format off
enum class Formulas::Op : uint8_t {
  Input, Constant, Add, Sub, Mul, FloorDiv, Mod, Min, Max, Eq, Lt, Le, And, Or, Select, Float, Trunc,
  FAdd, FSub, FMul, FDiv, FPow, FMin, FMax, FEq, FLt, FLe,
};
constexpr std::string_view kNames[] = {
  "input", "constant", "add", "sub", "mul", "floordiv", "mod", "min", "max", "eq", "lt", "le", "and", "or",
  "select", "float", "trunc", "fadd", "fsub", "fmul", "fdiv", "fpow", "fmin", "fmax", "feq", "flt", "fle",
};
// clang-format on

namespace {

// Formulas run before their guards are known to hold, so none may trap.
int64_t floor_divide(int64_t a, int64_t b) {
  if (b == 0 || b == -1) return b ? 0 - static_cast<uint64_t>(a) : 0;
  return a / b - (a % b != 0 && (a < 0) != (b < 0));
}

template <class T>
void store(void* element, int64_t bits, bool is_float) {
  *static_cast<T*>(element) = is_float ? c10::convert<T>(std::bit_cast<double>(bits)) : c10::convert<T>(bits);
}

}  // namespace

void Formulas::add(std::string_view op, int64_t a, int b, int c) {
  auto* name = std::ranges::find(kNames, op);
  TORCH_INTERNAL_ASSERT(name != std::end(kNames), "unknown formula ", op);
  instructions_.push_back({a, b, c, static_cast<Op>(name - kNames)});
}

bool Formulas::evaluate(Words inputs, Registers& registers) const {
  registers.resize_for_overwrite(instructions_.size());
  int64_t* r = registers.data();
  auto real = [](int64_t word) { return std::bit_cast<double>(word); };
  auto bits = [](double number) { return std::bit_cast<int64_t>(number); };
  auto wrapping = [](int64_t word) { return static_cast<uint64_t>(word); };
  int64_t* result = r;
  for (const auto& [first, second, third, op] : instructions_) {
    if (op <= Op::Constant) {
      *result++ = op == Op::Input ? inputs[first] : first;
      continue;
    }
    int64_t a = r[first], b = r[second], x = 0;
    switch (op) {
        // clang-format off
      case Op::Add:      x = wrapping(a) + b; break;
      case Op::Sub:      x = wrapping(a) - b; break;
      case Op::Mul:      x = wrapping(a) * b; break;
      case Op::FloorDiv: x = floor_divide(a, b); break;
      case Op::Mod:      x = b ? a - wrapping(b) * floor_divide(a, b) : 0; break;
      case Op::Min:      x = std::min(a, b); break;
      case Op::Max:      x = std::max(a, b); break;
      case Op::Eq:       x = a == b; break;
      case Op::Lt:       x = a < b; break;
      case Op::Le:       x = a <= b; break;
      case Op::And:      x = a && b; break;
      case Op::Or:       x = a || b; break;
      case Op::Select:   x = a ? b : r[third]; break;
      case Op::Float:    x = bits(static_cast<double>(a)); break;
      case Op::Trunc:    x = std::abs(real(a)) < 0x1p63 ? static_cast<int64_t>(real(a)) : 0; break;
      case Op::FAdd:     x = bits(real(a) + real(b)); break;
      case Op::FSub:     x = bits(real(a) - real(b)); break;
      case Op::FMul:     x = bits(real(a) * real(b)); break;
      case Op::FDiv:     x = bits(real(a) / real(b)); break;
      case Op::FPow:     x = bits(std::pow(real(a), real(b))); break;
      case Op::FMin:     x = bits(std::min(real(a), real(b))); break;
      case Op::FMax:     x = bits(std::max(real(a), real(b))); break;
      case Op::FEq:      x = real(a) == real(b); break;
      case Op::FLt:      x = real(a) < real(b); break;
      case Op::FLe:      x = real(a) <= real(b); break;
      default: break;
        // clang-format on
    }
    *result++ = x;
  }
  return std::ranges::all_of(guards_, [&](int guard) { return r[guard] != 0; });
}

void store_number(void* element, c10::ScalarType dtype, int64_t bits, bool is_float) {
  switch (dtype) {
#define STORE(Type, Name)     \
  case c10::ScalarType::Name: \
    return store<Type>(element, bits, is_float);
    AT_FORALL_SCALAR_TYPES_AND3(Bool, Half, BFloat16, STORE)
    STORE(uint16_t, UInt16)
    STORE(uint32_t, UInt32)
    STORE(uint64_t, UInt64)
#undef STORE
    default:
      TORCH_INTERNAL_ASSERT(false, "cannot store a number as ", dtype);
  }
}

}  // namespace torch_ort
