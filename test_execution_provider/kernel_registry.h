// Describes the provider's kernels to ORT, and creates one when a node needs it.
#pragma once

#include <deque>
#include <functional>

#include "api.h"
#include "data_transfer.h"

namespace test_ep {

class KernelRegistry {
 public:
  KernelRegistry(Api api, const DataTransfer& transfer);

  const OrtKernelRegistry* get() const { return registry_.get(); }

 private:
  using CreateKernel = std::function<OrtKernelImpl*(const OrtKernelInfo* node)>;

  struct Entry {
    Api api;
    CreateKernel create;
  };

  void add(OrtKernelDefBuilder* builder, CreateKernel create);

  Api api_;
  std::deque<Entry> entries_;  // ORT keeps their addresses, which a deque never changes.
  Owned<OrtKernelRegistry> registry_;
};

}  // namespace test_ep
