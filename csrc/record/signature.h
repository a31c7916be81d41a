// A call split in two: what its graph depends on, and the numbers and buffers that the graph runs with.
#pragma once

#include <c10/util/SmallVector.h>

#include <variant>

#include "device/buffer.h"
#include "record/definition.h"
#include "record/formulas.h"

namespace torch_ort {

struct TensorType {
  // Undefined for a result that is not there.
  c10::ScalarType dtype = c10::ScalarType::Undefined;
  int8_t rank = 0;

  explicit operator bool() const { return dtype != c10::ScalarType::Undefined; }
  bool operator==(const TensorType&) const = default;
  int64_t word() const { return static_cast<int>(dtype) << 8 | rank; }
};

using TensorTypes = c10::SmallVector<TensorType, 3>;

// A number whose value is not part of the signature.
struct NumberType {
  // "bool", "int" or "float".
  const char* kind;
  // That of a 0-dim CPU tensor; Undefined for a Python number.
  c10::ScalarType dtype = c10::ScalarType::Undefined;
};

// An argument as a signature holds it: the type of a tensor or a symbol, and the value of anything else.
struct Argument {
  std::variant<std::monostate, bool, int64_t, double, std::string, c10::ScalarType, c10::MemoryFormat,
               TensorType, NumberType, std::vector<Argument>>
      value;
};

// What an op means for where a sequence may be cut (torch_ort/compiler/outline.py).
enum class Role { Plain, Prelude, Product };

// What is known of an op at its call (torch_ort/compiler/outline.py), wherever the guards of its formulas
// hold.
struct Outline {
  struct Result {
    c10::ScalarType dtype = c10::ScalarType::Undefined;
    std::vector<int> sizes, strides;
  };

  Formulas formulas;
  // What PyTorch's shape rule gave, if the op uses one.
  TensorTypes meta_types;
  std::vector<Result> results;
  std::vector<int> written;
  bool falls_back = false, can_fail = false, is_random = false;
  Role role = Role::Plain;
};

// An op with its dtypes, ranks and plain arguments.
struct Signature {
  const Definition* definition;
  // Never reused, so that it can stand for the signature in other keys.
  int64_t id;
  c10::ScalarType default_dtype;
  int approximations;
  std::vector<Argument> arguments;
  std::vector<std::shared_ptr<const Outline>> outlines;
};

using Numbers = c10::SmallVector<int64_t, 40>;

// The arguments of a call, taken apart.
struct Arguments {
  // Throws if the tensors are on different devices. Uploads those that may be on the CPU.
  Arguments(Definition& definition, torch::jit::Stack& stack);

  // Null if a dtype or value has no place in an ONNX graph.
  std::shared_ptr<Signature> signature;
  c10::DeviceIndex device = -1;
  c10::SmallVector<at::Tensor, 4> tensors;
  // A place for the random key, then the layout of each tensor and the value of each symbol.
  Numbers numbers{0};
  // The signature's id and those of the numbers that shapes may depend on.
  Numbers shape_key{0};
  std::optional<at::Generator> generator;
};

// The compiler's answers when a cache misses. The bindings set these hooks, which let go of the Lock.
inline std::vector<Kind> (*parameter_kinds)(int lowering);
inline Outline (*compile_outline)(const Signature& signature, const TensorTypes& meta_types, Words numbers);

// How PyTorch's settings allow trading exactness for speed. Each needs the first.
enum Approximation { kTf32Products = 1, kTf32Convolutions = 2, kOnAnyProvider = 4 };
int allowed_approximations();

// Appends a tensor's sizes, strides, offset and the number of elements in its storage.
void append_layout(Numbers& numbers, const at::Tensor& tensor);

}  // namespace torch_ort
