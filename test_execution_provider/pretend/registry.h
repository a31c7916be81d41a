// Describes the catalog's kernels to ORT, for every dtype and revision: the provider declines what it must.
#pragma once

#include "../kernel_registry.h"
#include "transfer.h"

namespace test_ep::pretend {

class Registry : public KernelRegistry {
 public:
  Registry(Api api, const Transfer& transfer);
};

}  // namespace test_ep::pretend
