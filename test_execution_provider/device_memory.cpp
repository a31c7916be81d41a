#include "device_memory.h"

#include <cstdint>
#include <memory>
#include <mutex>
#include <new>
#include <stdexcept>
#include <string>
#include <unordered_map>
#include <utility>

#include "counters.h"
#include "name.h"

namespace test_ep::device_memory {
namespace {

// No process can map these 32 PiB of addresses, so a host access faults with no page to protect: bit 62 makes
// them non-canonical on x86-64, and bit 55 puts them in the kernel's half on AArch64.
constexpr uintptr_t kFirstHandle = 0x4080'0000'0000'0000;
constexpr uintptr_t kHandlesEnd = 0x4100'0000'0000'0000;
constexpr size_t kAlignment = 256;

struct Block {
  std::unique_ptr<std::byte[]> data;
  size_t bytes;
};

struct Heap {
  std::mutex mutex;
  std::unordered_map<uintptr_t, Block> blocks;
  uintptr_t next_handle = kFirstHandle;
  int64_t peak_bytes = 0;
};

// Never destroyed: ORT may free tensors at exit, after this library's static destructors have run.
Heap& the_heap() {
  static Heap& heap = *new Heap;
  return heap;
}

}  // namespace

void* allocate(size_t bytes) noexcept try {
  if (bytes == 0 || bytes >= kHandlesEnd - kFirstHandle) return nullptr;
  Block block{std::make_unique_for_overwrite<std::byte[]>(bytes), bytes};

  // A block takes more addresses than it has bytes and never gives them back, so neither an offset into it
  // nor a stale handle can name another block.
  const size_t addresses = (bytes / kAlignment + 2) * kAlignment;
  Heap& heap = the_heap();
  const std::lock_guard lock(heap.mutex);
  const uintptr_t handle = heap.next_handle;
  if (addresses > kHandlesEnd - handle) return nullptr;
  heap.blocks.emplace(handle, std::move(block));
  heap.next_handle += addresses;
  ++counters.live_allocations;
  const int64_t live = counters.live_bytes += static_cast<int64_t>(bytes);
  if (live > heap.peak_bytes) heap.peak_bytes = live;
  return reinterpret_cast<void*>(handle);
} catch (const std::bad_alloc&) {
  return nullptr;
}

void release(void* handle) noexcept {
  if (handle == nullptr) return;
  Heap& heap = the_heap();
  const std::lock_guard lock(heap.mutex);
  const auto found = heap.blocks.find(reinterpret_cast<uintptr_t>(handle));
  if (found == heap.blocks.end()) {
    ++counters.invalid_frees;
    return;
  }
  --counters.live_allocations;
  counters.live_bytes -= static_cast<int64_t>(found->second.bytes);
  heap.blocks.erase(found);
}

int64_t take_peak_bytes() noexcept {
  Heap& heap = the_heap();
  const std::lock_guard lock(heap.mutex);
  return std::exchange(heap.peak_bytes, counters.live_bytes.load());
}

void* resolve(const void* handle, size_t bytes) {
  if (bytes == 0) return nullptr;
  // ORT does not check what an allocator returns, so a failed allocation first shows here.
  if (handle == nullptr) {
    throw std::runtime_error(EP_NAME " is out of memory: a tensor of " + std::to_string(bytes) +
                             " bytes has no allocation.");
  }
  Heap& heap = the_heap();
  const std::lock_guard lock(heap.mutex);
  const auto found = heap.blocks.find(reinterpret_cast<uintptr_t>(handle));
  if (found == heap.blocks.end()) {
    throw std::invalid_argument(
        EP_NAME
        " got a pointer that is not the start of a live allocation. Its pointers are "
        "handles and cannot be offset. ORT's memory pattern offsets them, so check that the session has it "
        "off "
        "(DisableMemPattern, or enable_mem_pattern = False).");
  }
  const Block& block = found->second;
  if (bytes > block.bytes) {
    throw std::invalid_argument(EP_NAME " got a tensor of " + std::to_string(bytes) +
                                " bytes over an allocation of " + std::to_string(block.bytes) + ".");
  }
  return block.data.get();
}

}  // namespace test_ep::device_memory
