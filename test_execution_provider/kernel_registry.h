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

 protected:
  using CreateKernel = std::function<OrtKernelImpl*(const OrtKernelInfo* node)>;

  struct Entry {
    Api api;
    CreateKernel create;
  };

  // An empty registry.
  explicit KernelRegistry(Api api);

  // Describes a kernel of any dtype for the given revisions of an op.
  Owned<OrtKernelDefBuilder> describe(const char* domain, const char* op_type, int first_version,
                                      int last_version) const;
  Owned<OrtKernelDefBuilder> describe_float32(const char* op_type, int first_version, int last_version) const;
  void add(OrtKernelDefBuilder* builder, CreateKernel create);

  Api api_;
  std::deque<Entry> entries_;  // ORT keeps their addresses, which a deque never changes.
  Owned<OrtKernelRegistry> registry_;
};

}  // namespace test_ep
