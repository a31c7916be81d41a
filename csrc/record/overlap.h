// Which tensors of a call may share memory. A graph reads before it writes, so it could serve any overlap;
// the device refuses what the CPU refuses, so that code written on one runs on the other.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <vector>

namespace torch_ort {

// What an op does with a target whose own elements share memory.
enum class IfExpanded { Refuse, Fill, Write, WarnAndWrite };

class OverlapRule {
 public:
  OverlapRule(const c10::OperatorHandle& op, bool is_elementwise);

  // Throws if a tensor that the call writes overlaps an operand that it must not.
  void check(const torch::jit::Stack& stack) const;

  bool checks_operands() const { return !pairs_.empty(); }

  // If the op may write to an expanded tensor and was given one, runs it and returns true.
  bool write_expanded(const c10::OperatorHandle& op, torch::jit::Stack& stack) const;

 private:
  // Positions in the schema.
  struct Pair {
    size_t target, operand;
    bool may_coincide;
  };

  size_t argument_count_;
  std::vector<Pair> pairs_;
  IfExpanded if_expanded_ = IfExpanded::Refuse;
  bool is_index_put_ = false;
};

}  // namespace torch_ort
