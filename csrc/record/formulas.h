// Evaluates the formulas and guards that torch_ort/graph/symbols.py records.
#pragma once

#include <c10/core/ScalarType.h>
#include <c10/util/SmallVector.h>

#include <string_view>
#include <vector>

#include "record/cache.h"

namespace torch_ort {

using Registers = c10::SmallVectorImpl<int64_t>;

// Instruction i fills register i, with an integer or the bits of a double.
class Formulas {
 public:
  // `a` is a position for "input", the value for "constant", and otherwise a register, like `b` and `c`.
  void add(std::string_view op, int64_t a, int b, int c);
  void add_guard(int result) { guards_.push_back(result); }

  // Computes every register from `inputs`, and says whether the guards hold.
  bool evaluate(Words inputs, Registers& registers) const;

 private:
  enum class Op : uint8_t;
  struct Instruction {
    int64_t a;
    int b, c;
    Op op;
  };
  std::vector<Instruction> instructions_;
  std::vector<int> guards_;
};

// Stores an integer, or the double with those bits, as one element of `dtype`.
void store_number(void* element, c10::ScalarType dtype, int64_t bits, bool is_float);

}  // namespace torch_ort
