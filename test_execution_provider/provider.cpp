#include "provider.h"

#include <utility>
#include <vector>

#include "counters.h"
#include "node.h"

namespace test_ep {

Provider::Provider(Api api, Options options, const OrtKernelRegistry* kernels)
    : OrtEp{}, api_(api), options_(std::move(options)), kernels_(kernels) {
  ort_version_supported = ORT_API_VERSION;
  GetName = [](const OrtEp*) noexcept { return EP_NAME; };
  GetKernelRegistry = [](OrtEp* self, const OrtKernelRegistry** registry) noexcept -> OrtStatus* {
    *registry = static_cast<Provider*>(self)->kernels_;
    return nullptr;
  };
  GetCapability = [](OrtEp* self, const OrtGraph* graph, OrtEpGraphSupportInfo* support) noexcept {
    auto& provider = *static_cast<Provider*>(self);
    return provider.api_.guard([&] { provider.claim_nodes(graph, support); });
  };
  ++counters.created_providers;
  ++counters.live_providers;
}

Provider::~Provider() { --counters.live_providers; }

const Provider& Provider::of(Api api, const OrtKernelInfo* node) {
  const OrtEp* provider = nullptr;
  api.check(api.ep.KernelInfo_GetEp(node, &provider));
  return *static_cast<const Provider*>(provider);
}

Faults Provider::faults(const Op* op, const OrtKernelInfo* node) const {
  return {options_, op, options_.wrong_when_fused && fused_nodes_.contains(node_key(api_, node))};
}

// Takes each node that a registered kernel matches in op type, opset and dtype. The rest go to the CPU
// provider.
void Provider::claim_nodes(const OrtGraph* graph, OrtEpGraphSupportInfo* support) {
  size_t count = 0;
  api_.check(api_.ort.Graph_GetNumNodes(graph, &count));
  if (count == 0) return;
  std::vector<const OrtNode*> nodes(count);
  api_.check(api_.ort.Graph_GetNodes(graph, nodes.data(), count));

  for (const OrtNode* node : nodes) {
    const OrtKernelDef* kernel = nullptr;
    api_.check(api_.ep.EpGraphSupportInfo_LookUpKernel(support, node, &kernel));
    if (kernel == nullptr || !accepts(graph, node)) continue;
    api_.check(api_.ep.EpGraphSupportInfo_AddSingleNode(support, node));
    if (options_.wrong_when_fused && has_computed_input(api_, node))
      fused_nodes_.insert(node_key(api_, node));
  }
}

}  // namespace test_ep
