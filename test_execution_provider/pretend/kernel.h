// Runs any node, by showing its device memory to a session on ORT's CPU provider.
#pragma once

#include <string>
#include <vector>

#include "provider.h"
#include "transfer.h"

namespace test_ep::pretend {

class Kernel : public OrtKernelImpl {
 public:
  Kernel(Api api, const Transfer& transfer, const Accelerator& provider, const OrtKernelInfo* node);

 private:
  void run(OrtKernelContext* context) const;
  // The input as the inner session takes it. `converted` holds its data if that had to change.
  Owned<OrtValue> read(Queue* queue, size_t index, const OrtValue* input,
                       std::vector<float>& converted) const;
  void write(Queue* queue, OrtKernelContext* context, size_t index, OrtValue* result) const;

  Api api_;
  const Transfer& transfer_;
  const Operation& operation_;
  const Op* counted_as_;
  Faults faults_;
  Signature outer_, inner_;
  OrtSession* session_;
  bool rounds_, late_;
};

}  // namespace test_ep::pretend
