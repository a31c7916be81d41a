// Host memory for large tensors.
#pragma once

#include <cstddef>
#include <map>
#include <set>
#include <utility>

namespace torch_ort {

// One range of addresses, handed out best fit first, with freed neighbours merged. Its pages stay mapped, so
// a steady loop takes no page faults, and ever-new sizes reuse the same memory. Not thread-safe.
class Arena {
 public:
  explicit Arena(size_t capacity);

  bool exists() const { return base_ != nullptr; }

  // Whether `allocate` would need no new pages.
  bool has_room_for(size_t size) const {
    return size <= mapped_ - top_ || gaps_by_size_.lower_bound({size, 0}) != gaps_by_size_.end();
  }

  // Null if the range is full, or the system refuses the pages.
  void* allocate(size_t size);
  void free(void* pointer, size_t size);
  bool owns(const void* pointer) const { return pointer >= base_ && pointer < base_ + capacity_; }

  // Gives the free pages back to the system.
  void trim();
  size_t reserved() const { return mapped_; }
  // The bytes that were handed out and have yet to be touched, which the system does not count so far.
  size_t untouched() const;

 private:
  void add_gap(size_t offset, size_t size);
  void remove_gap(size_t offset, size_t size);

  char* base_ = nullptr;
  size_t capacity_ = 0;
  size_t top_ = 0;
  size_t mapped_ = 0;
  size_t used_ = 0;
  std::map<size_t, size_t> gaps_by_offset_;
  std::set<std::pair<size_t, size_t>> gaps_by_size_;
};

}  // namespace torch_ort
