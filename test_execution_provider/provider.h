// The provider of one session: it tells ORT which nodes it takes.
#pragma once

#include "api.h"
#include "options.h"

namespace test_ep {

class Provider : public OrtEp {
 public:
  Provider(Api api, Options options, const OrtKernelRegistry* kernels);
  Provider(const Provider&) = delete;
  ~Provider();

  const Options& options() const { return options_; }

 private:
  void claim_nodes(const OrtGraph* graph, OrtEpGraphSupportInfo* support) const;

  Api api_;
  Options options_;
  const OrtKernelRegistry* kernels_;
};

}  // namespace test_ep
