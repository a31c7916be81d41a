#include "copy_kernel.h"

namespace test_ep {

CopyKernel::CopyKernel(Api api, const DataTransfer& transfer)
    : OrtKernelImpl{}, api_(api), transfer_(transfer) {
  ort_version_supported = ORT_API_VERSION;
  Compute = [](OrtKernelImpl* self, OrtKernelContext* context) noexcept {
    const auto& kernel = *static_cast<CopyKernel*>(self);
    return kernel.api_.guard([&] { kernel.run(context); });
  };
  Release = [](OrtKernelImpl* self) noexcept { delete static_cast<CopyKernel*>(self); };
}

void CopyKernel::run(OrtKernelContext* context) const {
  const OrtValue* input = api_.input(context, 0);
  transfer_.copy(input, api_.create_output(context, api_.shape(input)));
}

}  // namespace test_ep
