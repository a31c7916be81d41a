#include "registry.h"

#include "kernel.h"

namespace test_ep::pretend {
namespace {

// Not INT_MAX: ORT matches a range with no end to its first revision only.
constexpr int kLastRevision = 1000;

const Accelerator& accelerator_of(Api api, const OrtKernelInfo* node) {
  return static_cast<const Accelerator&>(Provider::of(api, node));
}

}  // namespace

Registry::Registry(Api api, const Transfer& transfer) : KernelRegistry(api) {
  const auto take_from_host = [&](OrtKernelDefBuilder* kernel, size_t input) {
    api.check(api.ep.KernelDefBuilder_SetInputMemType(kernel, input, OrtMemTypeCPUInput));
  };
  const auto leave_on_host = [&](OrtKernelDefBuilder* kernel) {
    api.check(api.ep.KernelDefBuilder_SetOutputMemType(kernel, 0, OrtMemTypeCPUOutput));
  };

  for (const Listing& listing : catalog()) {
    const auto kernel = describe(listing.domain, listing.type.c_str(), 1, kLastRevision);
    for (size_t i = listing.host_begin; i < listing.host_end; ++i) take_from_host(kernel.get(), i);
    if (listing.role == Role::kMeasure) leave_on_host(kernel.get());
    if (const int first = 0; listing.role == Role::kView) {
      api.check(api.ep.KernelDefBuilder_AddInputOutputAliases(kernel.get(), &first, &first, 1));
    }
    add(kernel.get(), [api, &transfer](const OrtKernelInfo* node) {
      return new Kernel(api, transfer, accelerator_of(api, node), node);
    });
  }

  const auto create_copy = [api, &transfer](const OrtKernelInfo* node) {
    return new TransferKernel(api, transfer, accelerator_of(api, node).traits().stream);
  };
  const auto from_host = describe("", "MemcpyFromHost", 1, 1), to_host = describe("", "MemcpyToHost", 1, 1);
  take_from_host(from_host.get(), 0);
  leave_on_host(to_host.get());
  add(from_host.get(), create_copy);
  add(to_host.get(), create_copy);
}

}  // namespace test_ep::pretend
