#include "provider.h"

#include <utility>
#include <vector>

#include "counters.h"

namespace test_ep {

Provider::Provider(Api api, Options options, const OrtKernelRegistry* kernels)
    : OrtEp{}, api_(api), options_(std::move(options)), kernels_(kernels) {
  ort_version_supported = ORT_API_VERSION;
  GetName = [](const OrtEp*) noexcept { return kProviderName; };
  GetKernelRegistry = [](OrtEp* self, const OrtKernelRegistry** registry) noexcept -> OrtStatus* {
    *registry = static_cast<Provider*>(self)->kernels_;
    return nullptr;
  };
  GetCapability = [](OrtEp* self, const OrtGraph* graph, OrtEpGraphSupportInfo* support) noexcept {
    const auto& provider = *static_cast<Provider*>(self);
    return provider.api_.guard([&] { provider.claim_nodes(graph, support); });
  };
  ++counters.created_providers;
  ++counters.live_providers;
}

Provider::~Provider() { --counters.live_providers; }

// Takes each node that a registered kernel matches in op type, opset and dtype. The rest go to the CPU
// provider.
void Provider::claim_nodes(const OrtGraph* graph, OrtEpGraphSupportInfo* support) const {
  size_t count = 0;
  api_.check(api_.ort.Graph_GetNumNodes(graph, &count));
  if (count == 0) return;
  std::vector<const OrtNode*> nodes(count);
  api_.check(api_.ort.Graph_GetNodes(graph, nodes.data(), count));

  for (const OrtNode* node : nodes) {
    const OrtKernelDef* kernel = nullptr;
    api_.check(api_.ep.EpGraphSupportInfo_LookUpKernel(support, node, &kernel));
    if (kernel != nullptr) api_.check(api_.ep.EpGraphSupportInfo_AddSingleNode(support, node));
  }
}

}  // namespace test_ep
