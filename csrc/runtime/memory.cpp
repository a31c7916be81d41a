#include "runtime/memory.h"

#include <c10/util/Exception.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>

#include "runtime/arena.h"

namespace torch_ort {
namespace {

std::atomic<int64_t> to_grant{0}, to_refuse{0};

bool is_refused_for_a_test() { return to_refuse > 0 && to_grant-- <= 0 && to_refuse-- > 0; }

std::string refusal_of(size_t size) { return c10::str("Cannot allocate ", size, " bytes."); }

class HostMemory final : public Memory {
 public:
  const OrtMemoryInfo* info() const override {
    static auto* info =
        new Ort::MemoryInfo(Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeDefault));
    return *info;
  }

  void empty_cache() override {
    std::lock_guard lock(mutex_);
    arena_.trim();
  }

  size_t reserved() override {
    std::lock_guard lock(mutex_);
    return arena_.reserved();
  }

  // ORT frees without a size, so a header before the data says where the allocation starts and ends.
  void* acquire(size_t size) override {
    if (size > host_capacity()) return nullptr;
    size = (size + 3 * kAlignment - 1) / kAlignment * kAlignment;
    void* start = size >= kSmallestInArena && arena_.exists() ? from_arena(size) : std::malloc(size);
    if (!start) return nullptr;
    auto data = (reinterpret_cast<size_t>(start) + sizeof(Header) + kAlignment - 1) / kAlignment * kAlignment;
    reinterpret_cast<Header*>(data)[-1] = {start, size};
    return reinterpret_cast<void*>(data);
  }

  void release(void* data, size_t) override {
    Header header = static_cast<Header*>(data)[-1];
    if (!arena_.owns(header.start)) return std::free(header.start);
    std::lock_guard lock(mutex_);
    arena_.free(header.start, header.size);
    // The rest of the process cannot ask for these pages when it needs them.
    if (is_near_limit(header.size, /*margin=*/limit() / 8)) arena_.trim();
  }

 private:
  struct Header {
    void* start;
    size_t size;
  };
  static constexpr size_t kAlignment = 64;
#ifdef __SANITIZE_ADDRESS__
  static constexpr size_t kSmallestInArena = SIZE_MAX;
#else
  static constexpr size_t kSmallestInArena = 16 << 10;
#endif

  void* from_arena(size_t size) {
    std::lock_guard lock(mutex_);
    void* start = can_reuse(size) || has_capacity_for(size) ? arena_.allocate(size) : nullptr;
    if (!start) arena_.trim();
    return start;
  }

  static size_t limit() { return host_capacity() - host_capacity() / 32; }

  // Asking the system is slow, so this is false for a small block or a small arena.
  bool is_near_limit(size_t size, size_t margin) const {
    constexpr size_t kWorthChecking = 1 << 20;
    return size >= kWorthChecking && arena_.reserved() >= limit() / 2 && resident_bytes() + margin > limit();
  }

  // A gap may have lost its pages.
  bool can_reuse(size_t size) const { return arena_.has_room_for(size) && !is_near_limit(size, size); }

  // The system grants more pages than it has, and kills the process that touches them.
  bool has_capacity_for(size_t size) {
    if (resident_bytes() + arena_.reserved() + size <= limit()) return true;
    arena_.trim();
    return resident_bytes() + arena_.untouched() + size <= limit();
  }

  std::mutex mutex_;
  Arena arena_{2 * host_capacity()};
};

// Handles cannot be split, so freed ones wait for a request of their own size class.
class ProviderMemory final : public Memory {
 public:
  explicit ProviderMemory(OrtAllocator* allocator) : allocator_(allocator) {}

  const OrtMemoryInfo* info() const override { return allocator_->Info(allocator_); }

  void empty_cache() override {
    std::lock_guard lock(mutex_);
    shrink_cache_to(0);
  }

  // Sessions take their temporaries from the provider, and cannot use what waits here.
  void age_cache() override {
    constexpr int64_t kMostIdleFlushes = 2;
    std::lock_guard lock(mutex_);
    ++age_;
    for (auto entry = cache_.begin(); entry != cache_.end();)
      entry = age_ - entry->second.since > kMostIdleFlushes ? give_back(entry) : std::next(entry);
  }

  size_t reserved() override {
    std::lock_guard lock(mutex_);
    return used_ + cached_;
  }

 private:
  struct Spare {
    void* data;
    int64_t since;
  };
  using Spares = std::multimap<size_t, Spare>;

  static size_t size_class(size_t size) {
    size_t step = std::max<size_t>(std::bit_floor(size) / 8, 64);
    return (std::max<size_t>(size, 1) + step - 1) / step * step;
  }

  void* acquire(size_t size) override {
    size = size_class(size);
    std::lock_guard lock(mutex_);
    void* data = nullptr;
    // The newest, so that those which are too many grow old.
    if (auto found = cache_.upper_bound(size); found != cache_.begin() && (--found)->first == size) {
      data = found->second.data;
      cache_.erase(found);
      cached_ -= size;
    } else {
      shrink_cache_to(peak_ - std::min(peak_, used_ + size));
      if (!(data = ask_provider(size))) {
        shrink_cache_to(0);
        if (!(data = ask_provider(size))) return nullptr;
      }
    }
    peak_ = std::max(peak_, used_ += size);
    return data;
  }

  void release(void* data, size_t size) override {
    size = size_class(size);
    std::lock_guard lock(mutex_);
    cache_.emplace(size, Spare{data, age_});
    used_ -= size;
    cached_ += size;
  }

  void* ask_provider(size_t size) {
    try {
      return allocator_->Alloc(allocator_, size);
    } catch (...) {  // Some providers throw through the C API.
      return nullptr;
    }
  }

  void shrink_cache_to(size_t limit) {
    while (cached_ > limit) give_back(std::prev(cache_.end()));
  }

  Spares::iterator give_back(Spares::iterator entry) {
    allocator_->Free(allocator_, entry->second.data);
    cached_ -= entry->first;
    return cache_.erase(entry);
  }

  OrtAllocator* allocator_;
  std::mutex mutex_;
  Spares cache_;
  int64_t age_ = 0;
  size_t used_ = 0, cached_ = 0, peak_ = 0;
};

HostMemory& host_memory() {
  static auto* memory = new HostMemory;
  return *memory;
}

Ort::Value as_bytes(const Block& block, size_t size) {
  auto count = static_cast<int64_t>(size);
  return Ort::Value::CreateTensor(block.memory().info(), block.data(), size, &count, 1,
                                  ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8);
}

}  // namespace

Block::~Block() {
  // In a forked child, a thread that is gone may hold the allocator's lock.
  if (memory_ && !owner_ && !is_bad_fork()) memory_->release(data_, size_);
}

void Block::swap(Block& other) noexcept {
  std::swap(memory_, other.memory_);
  std::swap(data_, other.data_);
  std::swap(size_, other.size_);
  std::swap(owner_, other.owner_);
}

Memory& Memory::host() { return host_memory(); }

Memory& Memory::of(OrtAllocator* allocator) {
  static auto* memories = new std::map<OrtAllocator*, ProviderMemory>;
  return memories->try_emplace(allocator, allocator).first->second;
}

Block Memory::allocate(size_t size) {
  void* data = is_refused_for_a_test() ? nullptr : acquire(size);
  if (!data) throw out_of_memory(refusal_of(size));
  return Block(*this, data, size);
}

void copy_bytes(const Block& destination, const Block& source, size_t size) {
  Memory &to = destination.memory(), &from = source.memory();
  if (size == 0) return;
  if (to.is_host() && from.is_host()) {
    std::memmove(destination.data(), source.data(), size);
  } else if (&to != &from && !to.is_host() && !from.is_host()) {
    copy_bytes(destination, copy_to(Memory::host(), source, size), size);
  } else {
    to.wait(), from.wait();
    Ort::Value input = as_bytes(source, size), output = as_bytes(destination, size);
    const OrtValue* inputs[] = {input};
    OrtValue* outputs[] = {output};
    Ort::ThrowOnError(Ort::GetApi().CopyTensors(environment(), inputs, outputs, nullptr, 1));
  }
}

Block copy_to(Memory& memory, const Block& source, size_t size) {
  Block copy = memory.allocate(size);
  copy_bytes(copy, source, size);
  return copy;
}

c10::OutOfMemoryError out_of_memory(const std::string& detail) {
  // accelerate lowers the batch size when it reads " out of memory."
  bool says_so = detail.find(" out of memory.") != detail.npos;
  return c10::OutOfMemoryError(says_so ? detail : "ort is out of memory. " + detail);
}

bool is_out_of_memory(const std::exception& error) {
  if (dynamic_cast<const std::bad_alloc*>(&error) || dynamic_cast<const c10::OutOfMemoryError*>(&error))
    return true;
  // Only the text of an exception leaves a session, and ORT has no code for this one.
  std::string message = plain_message(error);
  auto is_said = [&](const char* words) { return message.find(words) != message.npos; };
  return std::ranges::any_of(std::array{"out of memory", "bad_alloc", "Failed to allocate", "allocate memory",
                                        "MemoryError", "is smaller than requested bytes"},
                             is_said);
}

int64_t refuse_allocations(int64_t after, int64_t count) {
  to_refuse = count;
  return to_grant.exchange(after);
}

OrtAllocator* host_allocator_for_sessions() {
  static OrtAllocator allocator = [] {
    OrtAllocator made{};
    made.version = ORT_API_VERSION;
    // ORT does not check for null. Its own allocator throws, and it turns that into the status of the run.
    made.Alloc = made.Reserve = [](OrtAllocator*, size_t size) {
      void* data = is_refused_for_a_test() ? nullptr : host_memory().acquire(size);
      if (!data) throw std::runtime_error("ort is out of memory. " + refusal_of(size));
      return data;
    };
    made.Free = [](OrtAllocator*, void* data) {
      if (data) host_memory().release(data, 0);
    };
    made.Info = [](const OrtAllocator*) { return host_memory().info(); };
    return made;
  }();
  return &allocator;
}

}  // namespace torch_ort
