#include "op_kernel.h"

#include <algorithm>
#include <vector>

#include "device_memory.h"
#include "provider.h"

namespace test_ep {
namespace {

Attributes read_attributes(Api api, const OrtKernelInfo* node) {
  Attributes attributes;
  // Asking for an attribute that the node lacks is an error, and leaves the default in place.
  api.ort.ReleaseStatus(api.ort.KernelInfoGetAttribute_float(node, "alpha", &attributes.alpha));
  api.ort.ReleaseStatus(api.ort.KernelInfoGetAttribute_float(node, "beta", &attributes.beta));
  api.ort.ReleaseStatus(api.ort.KernelInfoGetAttribute_int64(node, "transA", &attributes.trans_a));
  api.ort.ReleaseStatus(api.ort.KernelInfoGetAttribute_int64(node, "transB", &attributes.trans_b));
  return attributes;
}

Tensor tensor_of(Api api, const OrtValue* value) {
  const void* handle = nullptr;
  size_t bytes = 0;
  api.check(api.ort.GetTensorData(value, &handle));
  api.check(api.ort.GetTensorSizeInBytes(value, &bytes));
  return {api.shape(value),
          {static_cast<float*>(device_memory::resolve(handle, bytes)), bytes / sizeof(float)}};
}

std::vector<Tensor> read_inputs(Api api, const OrtKernelContext* context) {
  std::vector<Tensor> inputs;
  while (const OrtValue* value = api.input(context, inputs.size())) inputs.push_back(tensor_of(api, value));
  return inputs;
}

// A caller may bind an output to an input's memory, and ORT does not object.
void compute(const Op& op, const Operands& operands, const Tensor& output) {
  const auto is_output = [&](const Tensor& input) { return input.values.data() == output.values.data(); };
  if (std::ranges::none_of(operands.inputs, is_output)) return op.compute(operands, output);
  std::vector<float> scratch(output.values.size());
  op.compute(operands, {output.shape, scratch});
  std::ranges::copy(scratch, output.values.begin());
}

}  // namespace

OpKernel::OpKernel(Api api, const Op& op, const OrtKernelInfo* node)
    : OrtKernelImpl{},
      api_(api),
      op_(op),
      faults_(Provider::of(api, node).faults(&op, node)),
      attributes_(read_attributes(api, node)) {
  ort_version_supported = ORT_API_VERSION;
  Compute = [](OrtKernelImpl* self, OrtKernelContext* context) noexcept {
    const auto& kernel = *static_cast<OpKernel*>(self);
    return kernel.api_.guard([&] { kernel.run(context); });
  };
  Release = [](OrtKernelImpl* self) noexcept { delete static_cast<OpKernel*>(self); };
}

void OpKernel::run(OrtKernelContext* context) const {
  faults_.fail_if_asked();
  const Operands operands{read_inputs(api_, context), attributes_};
  const Tensor output = tensor_of(api_, api_.create_output(context, op_.output_shape(operands)));
  if (!output.values.empty()) compute(op_, operands, output);
  faults_.spoil(output.values);
  ++op_.runs;
  ++counters.kernels;
}

}  // namespace test_ep
