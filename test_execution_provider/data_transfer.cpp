#include "data_transfer.h"

#include <cstring>
#include <string>

#include "counters.h"
#include "device_memory.h"

namespace test_ep {

DataTransfer::DataTransfer(Api api, const OrtMemoryInfo* device_memory)
    : OrtDataTransferImpl{}, api_(api), device_(api.ep.MemoryInfo_GetMemoryDevice(device_memory)) {
  ort_version_supported = ORT_API_VERSION;
  Release = [](OrtDataTransferImpl*) noexcept {};  // The factory owns it.
  CanCopy = [](const OrtDataTransferImpl* self, const OrtMemoryDevice* from,
               const OrtMemoryDevice* to) noexcept {
    return static_cast<const DataTransfer*>(self)->can_copy(from, to);
  };
  CopyTensors = [](OrtDataTransferImpl* self, const OrtValue** sources, OrtValue** targets, OrtSyncStream**,
                   size_t count) noexcept {
    const auto& transfer = *static_cast<DataTransfer*>(self);
    return transfer.api_.guard([&] {
      for (size_t i = 0; i < count; ++i) transfer.copy(sources[i], targets[i]);
    });
  };
}

bool DataTransfer::is_device(const OrtMemoryDevice* memory) const {
  return api_.ep.MemoryDevice_AreEqual(memory, device_);
}

bool DataTransfer::is_on_device(const OrtValue* tensor) const {
  return is_device(api_.ep.Value_GetMemoryDevice(tensor));
}

bool DataTransfer::is_host(const OrtMemoryDevice* memory) const {
  return api_.ep.MemoryDevice_GetDeviceType(memory) == OrtMemoryInfoDeviceType_CPU ||
         api_.ep.MemoryDevice_GetMemoryType(memory) == OrtDeviceMemoryType_HOST_ACCESSIBLE;
}

// ORT uses the first transfer that says yes, so this must say no to every other provider's memory.
bool DataTransfer::can_copy(const OrtMemoryDevice* from, const OrtMemoryDevice* to) const {
  return is_device(from) ? is_device(to) || is_host(to) : is_host(from) && is_device(to);
}

void DataTransfer::copy(const OrtValue* source, OrtValue* target) const {
  size_t bytes = 0, target_bytes = 0;
  api_.check(api_.ort.GetTensorSizeInBytes(source, &bytes));
  api_.check(api_.ort.GetTensorSizeInBytes(target, &target_bytes));
  if (bytes != target_bytes) {
    throw std::invalid_argument(EP_NAME " cannot copy a tensor of " + std::to_string(bytes) +
                                " bytes into one of " + std::to_string(target_bytes) + ".");
  }
  if (bytes == 0) return;

  const void* from = nullptr;
  void* to = nullptr;
  api_.check(api_.ort.GetTensorData(source, &from));
  api_.check(api_.ort.GetTensorMutableData(target, &to));
  const bool from_device = is_on_device(source);
  const bool to_device = is_on_device(target);
  if (from_device) from = device_memory::resolve(from, bytes);
  if (to_device) to = device_memory::resolve(to, bytes);
  std::memmove(to, from, bytes);

  if (from_device && to_device) {
    ++counters.copies_on_device;
  } else {
    ++(to_device ? counters.copies_to_device : counters.copies_to_host);
    (to_device ? counters.bytes_to_device : counters.bytes_to_host) += static_cast<int64_t>(bytes);
  }
}

}  // namespace test_ep
