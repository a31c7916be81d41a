#include "runtime/arena.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>

namespace torch_ort {
namespace {

constexpr size_t kStep = size_t{2} << 20;
// Under `ulimit -d` this much is left to Python and the libraries, not all of which survive a refusal.
constexpr size_t kSpare = size_t{8} << 20;

size_t round_up(size_t size) { return (size + kStep - 1) / kStep * kStep; }

}  // namespace

Arena::Arena(size_t capacity) {
  capacity = round_up(capacity);
  void* base = mmap(nullptr, capacity + kStep + kSpare, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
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
    used_ += size;
    return base_ + offset;
  }
  if (size > capacity_ - top_) return nullptr;
  if (size_t end = round_up(top_ + size); end > mapped_) {
    if (mprotect(base_ + mapped_, end + kSpare - mapped_, PROT_READ | PROT_WRITE) != 0) return nullptr;
    mprotect(base_ + end, kSpare, PROT_NONE);
    mapped_ = end;
  }
  top_ += size;
  used_ += size;
  return base_ + top_ - size;
}

void Arena::free(void* pointer, size_t size) {
  size_t offset = static_cast<char*>(pointer) - base_;
  used_ -= size;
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
  size_t end = round_up(top_);
  if (end < mapped_) mprotect(base_ + end, mapped_ - end, PROT_NONE);
  mapped_ = end;
}

size_t Arena::untouched() const {
  const size_t page = getpagesize();
  size_t resident = 0;
  std::array<unsigned char, 4096> pages;
  for (size_t start = 0; start < mapped_; start += pages.size() * page) {
    size_t count = std::min(pages.size(), (mapped_ - start) / page);
    if (mincore(base_ + start, count * page, pages.data()) != 0) return 0;
    resident +=
        page * std::count_if(pages.begin(), pages.begin() + count, [](int state) { return state & 1; });
  }
  return used_ - std::min(used_, resident);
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
