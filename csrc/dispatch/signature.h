// A call split in two: what its graph depends on, and the numbers and buffers that the graph runs with.
#pragma once

#include <c10/util/SmallVector.h>

#include "device/buffer.h"
#include "dispatch/definition.h"
#include "dispatch/formulas.h"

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

// What is known of an op at its call (torch_ort/compiler/rule.py), wherever the guards of its formulas hold.
struct Rule {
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
};

// An op with its dtypes, ranks and plain arguments.
struct Signature {
  const Definition* definition;
  // Never reused, so that it can stand for the signature in other keys.
  int64_t id;
  c10::ScalarType default_dtype;
  // Whether `torch.set_float32_matmul_precision` allowed trading exactness for speed.
  bool may_approximate;
  // With each tensor and symbol replaced by a tuple that describes it (torch_ort/lower/call.py).
  std::vector<c10::IValue> arguments;
  std::vector<std::shared_ptr<Rule>> rules;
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

// Appends a tensor's sizes, strides, offset and the number of elements in its storage.
void append_layout(Numbers& numbers, const at::Tensor& tensor);

}  // namespace torch_ort
