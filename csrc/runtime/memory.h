// The places where tensors live: the host's memory, or a provider's own.
#pragma once

#include <c10/util/Exception.h>

#include <cstddef>
#include <memory>
#include <utility>

#include "runtime/library.h"
#include "runtime/stream.h"

namespace torch_ort {

class Memory;

// An allocation. In a provider's own memory the pointer is a handle, to be neither read nor offset.
class Block {
 public:
  Block() = default;
  // With an `owner`, the memory is someone else's and is not freed.
  Block(Memory& memory, void* data, size_t size, std::shared_ptr<void> owner = nullptr)
      : memory_(&memory), data_(data), size_(size), owner_(std::move(owner)) {}
  Block(Block&& other) noexcept { swap(other); }
  Block& operator=(Block other) noexcept {
    swap(other);
    return *this;
  }
  ~Block();

  explicit operator bool() const { return memory_ != nullptr; }
  Memory& memory() const { return *memory_; }
  char* data() const { return static_cast<char*>(data_); }

 private:
  void swap(Block& other) noexcept;

  Memory* memory_ = nullptr;
  void* data_ = nullptr;
  size_t size_ = 0;
  std::shared_ptr<void> owner_;
};

// A caching allocator. Each lives as long as the process.
class Memory {
 public:
  static Memory& host();
  // The memory that a provider's allocator hands out.
  static Memory& of(OrtAllocator* allocator);

  virtual ~Memory() = default;
  bool is_host() const { return this == &host(); }
  virtual const OrtMemoryInfo* info() const = 0;

  // Throws c10::OutOfMemoryError.
  Block allocate(size_t size);
  virtual void empty_cache() = 0;
  // Called after each flush, by which a cache may tell what has long lain unused.
  virtual void age_cache() {}
  virtual size_t reserved() = 0;
  // ORT cannot tell that of a plugin's memory, which is then taken to be as large as the host's.
  virtual size_t capacity() const { return host_capacity(); }

  // Returns once no work that a run has left behind uses this memory.
  void wait() {
    if (stream) stream->wait();
  }

  // Null unless a provider leaves work running on it.
  std::unique_ptr<Stream> stream;

 private:
  friend class Block;
  virtual void* acquire(size_t size) = 0;
  virtual void release(void* data, size_t size) = 0;
};

// Copies the first `size` bytes of a block, between any two memories.
void copy_bytes(const Block& destination, const Block& source, size_t size);

// A copy of the first `size` bytes of `source` in `memory`.
Block copy_to(Memory& memory, const Block& source, size_t size);

c10::OutOfMemoryError out_of_memory(const std::string& detail);

// Whether an error, be it ours, ORT's or Python's, is for want of memory.
bool is_out_of_memory(const std::exception& error);

// For tests: grants `after` allocations, then refuses `count`. Returns how many the last call had yet to
// grant, which is negative if it came to refuse one.
int64_t refuse_allocations(int64_t after, int64_t count);

// Lets sessions take their temporaries from the host's memory, so that all of them share one cache.
OrtAllocator* host_allocator_for_sessions();

}  // namespace torch_ort
