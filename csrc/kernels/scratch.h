// Memory that a kernel needs while it runs.
#pragma once

#include "runtime/memory.h"

namespace torch_ort {

class Scratch {
 public:
  // Room for `count` floats. What it held is lost if it has to grow.
  float* floats(int64_t count) {
    if (count > count_) {
      block_ = {};
      count_ = 0;
      block_ = Memory::host().allocate(count * sizeof(float));
      count_ = count;
    }
    return reinterpret_cast<float*>(block_.data());
  }

 private:
  Block block_;
  int64_t count_ = 0;
};

}  // namespace torch_ort
