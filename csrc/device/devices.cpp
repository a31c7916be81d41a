#include "device/devices.h"

#include <c10/util/StringUtil.h>

#include <array>
#include <atomic>
#include <bit>

#include "device/allocator.h"
#include "runtime/lock.h"

namespace torch_ort {
namespace {

auto& providers = *new std::array<std::shared_ptr<Provider>, kMaxDevices>;
// A bit for each bound index. Index 0 is bound from the start, though its provider is made on first need.
std::atomic<unsigned> bound{1};

}  // namespace

void check_index(int64_t device) {
  TORCH_CHECK(device >= 0 && device < kMaxDevices, "ort:", device,
              " does not exist: device indices are 0 to ", kMaxDevices - 1,
              ", each bound with torch_ort.set_device(index, name).");
}

bool is_bound(c10::DeviceIndex device) {
  return device >= 0 && device < kMaxDevices && (bound >> device & 1);
}

void check_bound(c10::DeviceIndex device) {
  if (is_bound(device)) return;
  check_index(device);
  Lock lock;
  TORCH_CHECK(false, "ort:", int{device}, " has no provider. Bind one with torch_ort.set_device(",
              int{device}, ", name); available: ", c10::Join(", ", available_providers()), ".");
}

const std::shared_ptr<Provider>& provider_of(c10::DeviceIndex device) {
  check_bound(device);
  if (!providers[device]) providers[device] = acquire_provider(kCpuProvider, {});
  return providers[device];
}

void bind(c10::DeviceIndex device, std::shared_ptr<Provider> provider) {
  Lock lock;
  check_index(device);
  flush(device, "set_device");
  set_memory_of(device, provider->memory());
  providers[device] = std::move(provider);
  bound |= 1u << device;
}

c10::DeviceIndex device_count() { return static_cast<c10::DeviceIndex>(std::bit_width(bound.load())); }

c10::DeviceIndex& current_device() {
  thread_local c10::DeviceIndex device = 0;
  return device;
}

}  // namespace torch_ort
