// Runs the MemcpyFromHost and MemcpyToHost nodes that ORT puts between this provider's nodes and the CPU's.
#pragma once

#include "api.h"
#include "data_transfer.h"

namespace test_ep {

// ORT has stand-ins for a provider without these kernels, but its MemcpyFromHost can leave the copy on the
// host.
class CopyKernel : public OrtKernelImpl {
 public:
  CopyKernel(Api api, const DataTransfer& transfer);

 private:
  void run(OrtKernelContext* context) const;

  Api api_;
  const DataTransfer& transfer_;
};

}  // namespace test_ep
