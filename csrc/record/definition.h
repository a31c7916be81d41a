// The ops that Python has defined, and the overloads that each serves.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "record/overlap.h"

namespace torch_ort {

// Where the shapes of an op's results come from.
enum class Shapes {
  Lowering,    // The lowering's own formulas.
  Structured,  // PyTorch's C++ shape rule, in a dry run.
  Meta,        // PyTorch's meta kernel, which may be Python.
};

// How a number reaches a lowering (torch_ort/lower/registry.py).
enum class Kind {
  Plain,   // Built into the graph.
  Int,     // A symbol that shapes may depend on.
  Number,  // A symbol that they do not.
};

struct Definition {
  c10::OperatorHandle op;
  int lowering = -1;
  bool elementwise = false;
  Shapes shapes = Shapes::Lowering;
  // By argument: whether a scalar must fit the first operand's dtype, and whether a tensor may be on the CPU.
  std::vector<bool> must_fit, may_be_on_host;
  // By argument. Filled at the first call.
  std::vector<Kind> kinds;
  // In place of a lowering: replaces the arguments by the results, or returns false to ask for the fallback.
  std::function<bool(torch::jit::Stack&)> composite;
};

enum class Form { Direct, InPlace, Out };

struct Overload {
  Definition* definition;
  Form form;
  std::string name;
  // For the `out=` form: where each argument of the definition is among its own, or -1.
  std::vector<int> sources;
  int64_t* calls;
  OverlapRule overlap;
};

// Serves an op, and its in-place and `out=` forms, by a definition.
void define(Definition definition);

std::string name_of(const c10::OperatorHandle& op);

// The name that an op shares with its overloads and its in-place form: "add" for `aten::add_.Tensor`.
std::string family_of(const c10::FunctionSchema& schema);

// The argument's type, with `?` taken off.
inline c10::TypeKind real_kind(const c10::Argument& argument) {
  auto optional = argument.real_type()->cast<c10::OptionalType>();
  return (optional ? optional->getElementType() : argument.real_type())->kind();
}

}  // namespace torch_ort
