// Copies that take their place on a stream.
#pragma once

#include "../data_transfer.h"
#include "stream.h"

namespace test_ep::pretend {

class Transfer : public DataTransfer {
 public:
  Transfer(Api api, const OrtMemoryInfo* device_memory);

  void copy_on(Queue* queue, const OrtValue* source, OrtValue* target) const;

  // The host's view of memory that someone else owns.
  Owned<OrtValue> wrap(void* data, size_t bytes, const Shape& shape, ONNXTensorElementDataType dtype) const;

 private:
  Owned<OrtMemoryInfo> host_memory_;
};

// Runs MemcpyFromHost and MemcpyToHost, on the stream of the run.
class TransferKernel : public OrtKernelImpl {
 public:
  TransferKernel(Api api, const Transfer& transfer, bool late);

 private:
  void run(OrtKernelContext* context) const;

  Api api_;
  const Transfer& transfer_;
  bool late_;
};

}  // namespace test_ep::pretend
