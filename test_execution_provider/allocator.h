// The device's memory, as ORT allocates it.
#pragma once

#include "api.h"

namespace test_ep {

class Allocator : public OrtAllocator {
 public:
  explicit Allocator(Api api);

  const OrtMemoryInfo* memory_info() const { return memory_info_.get(); }

 private:
  Owned<OrtMemoryInfo> memory_info_;
};

}  // namespace test_ep
