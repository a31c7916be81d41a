// The provider of a session that has any of the traits: it decides which nodes such hardware would take.
#pragma once

#include <string>
#include <unordered_map>

#include "../provider.h"
#include "model.h"
#include "sessions.h"
#include "traits.h"

namespace test_ep::pretend {

// The dtypes in which a node is computed.
Signature computed_signature(const Operation& operation, const Signature& signature);

class Accelerator : public Provider {
 public:
  Accelerator(Api api, Options options, Traits traits, const OrtKernelRegistry* kernels, Sessions& sessions);

  const Traits& traits() const { return traits_; }
  const Operation& operation(const OrtKernelInfo* node) const;
  // Null if the node cannot be computed.
  OrtSession* session(const Operation& operation, const Signature& signature) const;

 private:
  bool accepts(const OrtGraph* graph, const OrtNode* node) override;

  Traits traits_;
  Sessions& sessions_;
  // ORT lists a node's attributes only while nodes are claimed.
  std::unordered_map<std::string, Operation> operations_;
};

}  // namespace test_ep::pretend
