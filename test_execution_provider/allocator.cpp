#include "allocator.h"

#include <cstdint>

#include "device_memory.h"

namespace test_ep {
namespace {

// ORT tells memories apart by type, vendor and device id alone. Real hardware has a PCI vendor id. Here each
// loaded copy of the library has a heap of its own, so the page at which it was loaded stands in for one.
uint32_t memory_vendor_id() {
  return static_cast<uint32_t>(reinterpret_cast<uintptr_t>(&memory_vendor_id) >> 12);
}

Owned<OrtMemoryInfo> create_memory_info(Api api) {
  OrtMemoryInfo* info = nullptr;
  // Any type but CPU tells ORT that only the data transfer may touch this memory.
  api.check(api.ort.CreateMemoryInfo_V2("TestDevice", OrtMemoryInfoDeviceType_GPU, memory_vendor_id(),
                                        /*device_id=*/0, OrtDeviceMemoryType_DEFAULT, /*alignment=*/0,
                                        OrtDeviceAllocator, &info));
  return {info, api.ort.ReleaseMemoryInfo};
}

}  // namespace

Allocator::Allocator(Api api) : OrtAllocator{}, memory_info_(create_memory_info(api)) {
  version = ORT_API_VERSION;
  Alloc = Reserve = [](OrtAllocator*, size_t bytes) noexcept { return device_memory::allocate(bytes); };
  Free = [](OrtAllocator*, void* handle) noexcept { device_memory::release(handle); };
  Info = [](const OrtAllocator* self) noexcept { return static_cast<const Allocator*>(self)->memory_info(); };
}

}  // namespace test_ep
