#include "device/allocator.h"

#pragma GCC diagnostic ignored "-Winterference-size"  // Of the first header's own templates.
#include <ATen/core/CachingHostAllocator.h>
#include <c10/core/impl/alloc_cpu.h>
#include <malloc.h>
#include <pthread.h>

#include <array>
#include <map>
#include <mutex>

#include "device/buffer.h"
#include "runtime/lock.h"
#include "runtime/session.h"

namespace torch_ort {
namespace {

using c10::CachingAllocator::Stat;

struct Usage {
  Stat allocations, bytes, reserved;
  int64_t refusals = 0;
  double fraction = 1;
  // 0 for that of the host.
  size_t capacity = 0;
  bool was_used = false;
};

// Guards `usages` and `pinned_ranges`. A forked child frees tensors too, so a fork waits for it.
std::mutex mutex;
std::array<Usage, kMaxDevices> usages;
auto& pinned_ranges = *new std::map<const char*, size_t>;
const int fork_handler = pthread_atfork([] { mutex.lock(); }, [] { mutex.unlock(); }, [] { mutex.unlock(); });

size_t capacity_of(const Usage& usage) { return usage.capacity ? usage.capacity : host_capacity(); }
size_t limit_of(const Usage& usage) { return static_cast<size_t>(usage.fraction * capacity_of(usage)); }

class DeviceAllocator final : public c10::DeviceAllocator {
 public:
  c10::DataPtr allocate(size_t nbytes) override { return make_data_pointer(current_device(), nbytes); }

  void copy_data(void* destination, const void* source, size_t nbytes) const override {
    Lock lock;
    Buffer *to = find_exposed(destination), *from = find_exposed(source);
    TORCH_CHECK(to && from, "ort cannot copy between raw pointers that it did not give out.");
    copy_bytes(to->block, from->block, nbytes);
  }

  bool initialized() override { return true; }
  void recordStream(const c10::DataPtr&, c10::Stream) override {}

  void emptyCache(c10::MempoolId_t) override {
    Lock lock;
    for (c10::DeviceIndex device = 0; device < kMaxDevices; ++device) {
      if (!is_bound(device) || !has_held_tensors(device)) continue;
      release_unused(device);
      provider_of(device)->memory().empty_cache();
    }
    Memory::host().empty_cache();
    malloc_trim(0);
  }

  c10::CachingDeviceAllocator::DeviceStats getDeviceStats(c10::DeviceIndex device) override {
    Lock lock;
    Memory& memory = provider_of(device)->memory();
    const int64_t reserved = memory.reserved(), sessions = memory.is_host() ? Session::total_footprint() : 0;
    std::lock_guard guard(mutex);
    Usage& usage = usages[device];
    usage.reserved.current = std::max(reserved, usage.bytes.current) + sessions;
    usage.reserved.peak = std::max({usage.reserved.peak, usage.reserved.current, usage.bytes.peak});
    c10::CachingDeviceAllocator::DeviceStats stats;
    stats.allocation[0] = stats.active[0] = usage.allocations;
    stats.allocated_bytes[0] = stats.active_bytes[0] = stats.requested_bytes[0] = usage.bytes;
    stats.reserved_bytes[0] = usage.reserved;
    stats.num_ooms = usage.refusals;
    return stats;
  }

  void resetAccumulatedStats(c10::DeviceIndex device) override { reset(device, &Stat::reset_accumulated); }
  void resetPeakStats(c10::DeviceIndex device) override { reset(device, &Stat::reset_peak); }

  std::pair<size_t, size_t> getMemoryInfo(c10::DeviceIndex device) override {
    check_bound(device);
    std::lock_guard guard(mutex);
    size_t limit = limit_of(usages[device]);
    return {limit - std::min<size_t>(limit, usages[device].bytes.current), capacity_of(usages[device])};
  }

 private:
  static void reset(c10::DeviceIndex device, void (Stat::*how)()) {
    check_bound(device);
    std::lock_guard guard(mutex);
    Usage& usage = usages[device];
    for (Stat* stat : {&usage.allocations, &usage.bytes, &usage.reserved}) (stat->*how)();
  }
};

class PinnedAllocator final : public at::HostAllocator {
 public:
  c10::DataPtr allocate(size_t nbytes) override {
    void* data = c10::alloc_cpu(nbytes);
    std::lock_guard guard(mutex);
    if (data) pinned_ranges[static_cast<char*>(data)] = nbytes;
    return {data, data, release, c10::kCPU};
  }
  c10::DeleterFnPtr raw_deleter() const override { return release; }
  void copy_data(void* to, const void* from, size_t nbytes) const override {
    default_copy_data(to, from, nbytes);
  }

  // Copies end before their calls return, and freed memory is not kept.
  bool record_event(void*, void*, c10::Stream) override { return true; }
  void empty_cache() override {}
  at::HostStats get_stats() override { return {}; }
  void reset_accumulated_stats() override {}
  void reset_peak_stats() override {}

 private:
  static void release(void* data) {
    std::lock_guard guard(mutex);
    pinned_ranges.erase(static_cast<char*>(data));
    c10::free_cpu(data);
  }
};

const bool allocators_registered = [] {
  c10::SetAllocator(kOrt, &device_allocator());
  at::setHostAllocator(kOrt, new PinnedAllocator);
  return true;
}();

}  // namespace

c10::DeviceAllocator& device_allocator() {
  static auto* allocator = new DeviceAllocator;
  return *allocator;
}

void note_allocated(c10::DeviceIndex device, size_t nbytes) {
  if (nbytes == 0) return;
  std::lock_guard guard(mutex);
  Usage& usage = usages[device];
  size_t limit = limit_of(usage), used = usage.bytes.current;
  if (nbytes > limit || used > limit - nbytes) {
    ++usage.refusals;
    // accelerate lowers the batch size when it reads " out of memory."
    TORCH_CHECK_WITH(OutOfMemoryError, false, "ort:", int{device}, " is out of memory. Tried to allocate ",
                     nbytes, " bytes, with ", used, " of ", limit, " allowed bytes in use.");
  }
  usage.was_used = true;
  usage.allocations.increase(1);
  usage.bytes.increase(nbytes);
}

void note_freed(c10::DeviceIndex device, size_t nbytes) {
  if (nbytes == 0) return;
  std::lock_guard guard(mutex);
  usages[device].allocations.decrease(1);
  usages[device].bytes.decrease(nbytes);
}

bool has_held_tensors(c10::DeviceIndex device) {
  std::lock_guard guard(mutex);
  return usages[device].was_used;
}

void set_memory_of(c10::DeviceIndex device, const Memory& memory) {
  std::lock_guard guard(mutex);
  usages[device].capacity = memory.is_host() ? 0 : memory.capacity();
}

void set_memory_fraction(c10::DeviceIndex device, double fraction) {
  check_bound(device);
  TORCH_CHECK_VALUE(fraction >= 0 && fraction <= 1, "Invalid fraction value: ", fraction,
                    ". Allowed range: 0~1");
  std::lock_guard guard(mutex);
  usages[device].fraction = fraction;
}

double memory_fraction(c10::DeviceIndex device) {
  check_bound(device);
  std::lock_guard guard(mutex);
  return usages[device].fraction;
}

c10::Allocator& pinned_allocator() { return *at::getHostAllocator(kOrt); }

bool is_pinned_pointer(const void* pointer) {
  auto* address = static_cast<const char*>(pointer);
  std::lock_guard guard(mutex);
  auto after = pinned_ranges.upper_bound(address);
  return after != pinned_ranges.begin() && address < std::prev(after)->first + std::prev(after)->second;
}

}  // namespace torch_ort
