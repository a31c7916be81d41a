// The provider of one session: it tells ORT which nodes it takes.
#pragma once

#include <string>
#include <unordered_set>

#include "api.h"
#include "faults.h"
#include "options.h"

namespace test_ep {

class Provider : public OrtEp {
 public:
  Provider(Api api, Options options, const OrtKernelRegistry* kernels);
  Provider(const Provider&) = delete;
  virtual ~Provider();

  // The provider that claimed a node.
  static const Provider& of(Api api, const OrtKernelInfo* node);

  Faults faults(const Op* op, const OrtKernelInfo* node) const;

 protected:
  // Whether to take a node for which there is a kernel.
  virtual bool accepts(const OrtGraph*, const OrtNode*) { return true; }

  void claim_nodes(const OrtGraph* graph, OrtEpGraphSupportInfo* support);

  Api api_;
  Options options_;
  const OrtKernelRegistry* kernels_;
  std::unordered_set<std::string> fused_nodes_;
};

}  // namespace test_ep
