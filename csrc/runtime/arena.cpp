#include "runtime/arena.h"

#include <sys/mman.h>

namespace torch_ort {
namespace {

constexpr size_t kStep = size_t{2} << 20;

size_t round_up(size_t size) { return (size + kStep - 1) / kStep * kStep; }

}  // namespace

Arena::Arena(size_t capacity) {
  capacity = round_up(capacity);
  void* base = mmap(nullptr, capacity + kStep, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (base == MAP_FAILED) return;
  base_ = reinterpret_cast<char*>(round_up(reinterpret_cast<size_t>(base)));
  capacity_ = capacity;
  madvise(base_, capacity_, MADV_HUGEPAGE);
}

void* Arena::allocate(size_t size) {
  if (auto fit = gaps_by_size_.lower_bound({size, 0}); fit != gaps_by_size_.end()) {
    auto [gap, offset] = *fit;
    remove_gap(offset, gap);
    if (gap > size) add_gap(offset + size, gap - size);
    return base_ + offset;
  }
  if (size > capacity_ - top_) return nullptr;
  if (size_t end = round_up(top_ + size); end > mapped_) {
    if (mprotect(base_ + mapped_, end - mapped_, PROT_READ | PROT_WRITE) != 0) return nullptr;
    mapped_ = end;
  }
  top_ += size;
  return base_ + top_ - size;
}

void Arena::free(void* pointer, size_t size) {
  size_t offset = static_cast<char*>(pointer) - base_;
  if (auto next = gaps_by_offset_.find(offset + size); next != gaps_by_offset_.end()) {
    size += next->second;
    remove_gap(next->first, next->second);
  }
  if (auto after = gaps_by_offset_.lower_bound(offset); after != gaps_by_offset_.begin()) {
    if (auto [start, length] = *std::prev(after); start + length == offset) {
      remove_gap(start, length);
      offset = start;
      size += length;
    }
  }
  if (offset + size == top_) {
    top_ = offset;
  } else {
    add_gap(offset, size);
  }
}

void Arena::trim() {
  auto release = [&](size_t start, size_t end) {
    start = round_up(start), end = end / kStep * kStep;
    if (start < end) madvise(base_ + start, end - start, MADV_DONTNEED);
  };
  for (auto [offset, size] : gaps_by_offset_) release(offset, offset + size);
  release(top_, mapped_);
  mapped_ = round_up(top_);
}

void Arena::add_gap(size_t offset, size_t size) {
  gaps_by_offset_.emplace(offset, size);
  gaps_by_size_.emplace(size, offset);
}

void Arena::remove_gap(size_t offset, size_t size) {
  gaps_by_offset_.erase(offset);
  gaps_by_size_.erase({size, offset});
}

}  // namespace torch_ort
