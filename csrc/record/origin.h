// Whose an op is.
#pragma once

#include <cstdint>

namespace torch_ort {

// Stands for the owner of a backward pass whose forward pass ran on a thread that has ended.
inline constexpr uint64_t kAnyThread = UINT64_MAX;

struct Origin {
  // A backward pass runs on a thread of autograd's, and belongs to the one that ran its forward pass.
  uint64_t thread = 0;
  bool in_backward = false;
  // Whether the op adds to a leaf's `grad`.
  bool accumulates = false;
};

// That of an op that is called now. These need the Lock.
Origin current_origin();
bool has_ended(uint64_t thread);

}  // namespace torch_ort
