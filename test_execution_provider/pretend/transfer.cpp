#include "transfer.h"

namespace test_ep::pretend {

Transfer::Transfer(Api api, const OrtMemoryInfo* device_memory)
    : DataTransfer(api, device_memory), host_memory_(nullptr, api.ort.ReleaseMemoryInfo) {
  OrtMemoryInfo* host = nullptr;
  api.check(api.ort.CreateCpuMemoryInfo(OrtDeviceAllocator, OrtMemTypeDefault, &host));
  host_memory_.reset(host);

  CopyTensors = [](OrtDataTransferImpl* self, const OrtValue** sources, OrtValue** targets,
                   OrtSyncStream** streams, size_t count) noexcept {
    const auto& transfer = *static_cast<Transfer*>(self);
    return transfer.api_.guard([&] {
      for (size_t i = 0; i < count; ++i) {
        transfer.copy_on(queue_of(transfer.api_, streams ? streams[i] : nullptr), sources[i], targets[i]);
      }
    });
  };
}

Owned<OrtValue> Transfer::wrap(void* data, size_t bytes, const Shape& shape,
                               ONNXTensorElementDataType dtype) const {
  OrtValue* value = nullptr;
  api_.check(api_.ort.CreateTensorWithDataAsOrtValue(host_memory_.get(), data, bytes, shape.data(),
                                                     shape.size(), dtype, &value));
  return {value, api_.ort.ReleaseValue};
}

void Transfer::copy_on(Queue* queue, const OrtValue* source, OrtValue* target) const {
  size_t bytes = 0;
  api_.check(api_.ort.GetTensorSizeInBytes(target, &bytes));
  if (bytes == 0) return copy(source, target);

  const void* from = nullptr;
  void* to = nullptr;
  api_.check(api_.ort.GetTensorData(source, &from));
  api_.check(api_.ort.GetTensorMutableData(target, &to));
  if (is_on_device(source)) touch(queue, from, Access::kRead);
  if (is_on_device(target)) touch(queue, to, Access::kWrite);
  if (!queue || is_on_device(target)) return copy(source, target);

  std::vector<std::byte> staged(bytes);
  copy(source,
       wrap(staged.data(), bytes, {static_cast<int64_t>(bytes)}, ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8).get());
  deliver_later(queue, std::move(staged), to);
}

TransferKernel::TransferKernel(Api api, const Transfer& transfer, bool late)
    : OrtKernelImpl{}, api_(api), transfer_(transfer), late_(late) {
  ort_version_supported = ORT_API_VERSION;
  Compute = [](OrtKernelImpl* self, OrtKernelContext* context) noexcept {
    const auto& kernel = *static_cast<TransferKernel*>(self);
    return kernel.api_.guard([&] { kernel.run(context); });
  };
  Release = [](OrtKernelImpl* self) noexcept { delete static_cast<TransferKernel*>(self); };
}

void TransferKernel::run(OrtKernelContext* context) const {
  Queue* queue = queue_of(api_, context, late_);
  const OrtValue* input = api_.input(context, 0);
  OrtValue* output = api_.create_output(context, api_.shape(input));
  transfer_.copy_on(queue, input, output);
  // A run that fails frees this output without a wait. CUDA too blocks on a copy to pageable memory.
  if (!transfer_.is_on_device(output)) wait_for(queue);
}

}  // namespace test_ep::pretend
