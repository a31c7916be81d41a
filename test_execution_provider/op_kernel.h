// Runs one node: finds its tensors in device memory and hands them to an op of ops.h.
#pragma once

#include "api.h"
#include "faults.h"
#include "ops.h"

namespace test_ep {

class OpKernel : public OrtKernelImpl {
 public:
  OpKernel(Api api, const Op& op, const OrtKernelInfo* node);

 private:
  // Const, because runs of one session may overlap.
  void run(OrtKernelContext* context) const;

  Api api_;
  const Op& op_;
  Faults faults_;
  Attributes attributes_;
};

}  // namespace test_ep
