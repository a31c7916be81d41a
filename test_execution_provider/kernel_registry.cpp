#include "kernel_registry.h"

#include <utility>

#include "copy_kernel.h"
#include "op_kernel.h"
#include "ops.h"

namespace test_ep {
namespace {

Owned<OrtKernelRegistry> create_registry(Api api) {
  OrtKernelRegistry* registry = nullptr;
  api.check(api.ep.CreateKernelRegistry(&registry));
  return {registry, api.ep.ReleaseKernelRegistry};
}

}  // namespace

KernelRegistry::KernelRegistry(Api api) : api_(api), registry_(create_registry(api)) {}

KernelRegistry::KernelRegistry(Api api, const DataTransfer& transfer) : KernelRegistry(api) {
  for (const Op& op : all_ops()) {
    add(describe_float32(op.type, op.first_version, op.last_version).get(),
        [api, &op](const OrtKernelInfo* node) { return new OpKernel(api, op, node); });
  }

  const auto create_copy = [api, &transfer](const OrtKernelInfo*) { return new CopyKernel(api, transfer); };
  const auto from_host = describe_float32("MemcpyFromHost", 1, 1);
  api.check(api.ep.KernelDefBuilder_SetInputMemType(from_host.get(), 0, OrtMemTypeCPUInput));
  add(from_host.get(), create_copy);
  const auto to_host = describe_float32("MemcpyToHost", 1, 1);
  api.check(api.ep.KernelDefBuilder_SetOutputMemType(to_host.get(), 0, OrtMemTypeCPUOutput));
  add(to_host.get(), create_copy);
}

Owned<OrtKernelDefBuilder> KernelRegistry::describe(const char* domain, const char* op_type,
                                                    int first_version, int last_version) const {
  OrtKernelDefBuilder* builder = nullptr;
  api_.check(api_.ep.CreateKernelDefBuilder(&builder));
  Owned<OrtKernelDefBuilder> owner(builder, api_.ep.ReleaseKernelDefBuilder);
  api_.check(api_.ep.KernelDefBuilder_SetExecutionProvider(builder, EP_NAME));
  api_.check(api_.ep.KernelDefBuilder_SetDomain(builder, domain));
  api_.check(api_.ep.KernelDefBuilder_SetOperatorType(builder, op_type));
  api_.check(api_.ep.KernelDefBuilder_SetSinceVersion(builder, first_version, last_version));
  return owner;
}

Owned<OrtKernelDefBuilder> KernelRegistry::describe_float32(const char* op_type, int first_version,
                                                            int last_version) const {
  auto builder = describe("", op_type, first_version, last_version);
  const OrtDataType* float32 = nullptr;
  api_.check(api_.ep.GetTensorDataType(ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, &float32));
  api_.check(api_.ep.KernelDefBuilder_AddTypeConstraint(builder.get(), "T", &float32, 1));
  return builder;
}

void KernelRegistry::add(OrtKernelDefBuilder* builder, CreateKernel create) {
  OrtKernelDef* definition = nullptr;
  api_.check(api_.ep.KernelDefBuilder_Build(builder, &definition));
  const Owned<OrtKernelDef> owner(definition, api_.ep.ReleaseKernelDef);

  entries_.push_back({api_, std::move(create)});
  const auto callback = [](void* state, const OrtKernelInfo* node, OrtKernelImpl** kernel) noexcept {
    const Entry& entry = *static_cast<Entry*>(state);
    return entry.api.guard([&] { *kernel = entry.create(node); });
  };
  api_.check(api_.ep.KernelRegistry_AddKernel(registry_.get(), definition, callback, &entries_.back()));
}

}  // namespace test_ep
