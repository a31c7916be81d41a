// An op that has been called and has yet to run.
#pragma once

#include "record/origin.h"
#include "record/signature.h"

namespace torch_ort {

struct Tape;

// It holds buffers and copies of layouts, never tensors: one more reference would make autograd clone a
// gradient, and `t_` or `resize_` would change a queued operand.
struct Record {
  std::shared_ptr<const Signature> signature;
  std::shared_ptr<const Outline> outline;
  // The tensors that the results go to. With `out=`, their dtypes may not be the results'.
  TensorTypes destinations;
  // Those of the operands, then those of the destinations.
  c10::SmallVector<BufferPtr, 4> buffers;
  size_t operand_count = 0;
  // Those of the arguments, the sizes that PyTorch's shape rule gave, then the layouts of the destinations.
  Numbers numbers;
  size_t written_bytes = 0;
  Origin origin;
  // As `current_line` gave it.
  int line = -1;
  // If it stands for all the records of a tape. Its numbers are then their random keys.
  std::shared_ptr<Tape> tape;

  template <class Function>
  void for_each_written(const Function& function) const {
    for (int operand : outline->written) function(*buffers[operand]);
    for (size_t i = operand_count; i < buffers.size(); ++i) function(*buffers[i]);
  }

  bool writes(const Buffer& buffer) const {
    bool found = false;
    for_each_written([&](const Buffer& written) { found |= &written == &buffer; });
    return found;
  }
};

}  // namespace torch_ort
