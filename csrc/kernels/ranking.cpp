// The first indices that sort each column of some tables of floats. NaN is the largest, and ties keep their
// order.
#include <array>
#include <bit>

#include "kernels/kernel.h"

namespace torch_ort {
namespace {

// A key in the high half and an index in the low one, so that no two are equal.
using Item = uint64_t;

// Below this, comparing costs less than counting.
constexpr int64_t kWorthCounting = 64;
// The first few are found with a heap, if they are at most one in so many.
constexpr int64_t kFewOf = 64;

uint32_t key_of(float x) {
  if (x != x) return UINT32_MAX;
  const uint32_t bits = std::bit_cast<uint32_t>(x), sign = 1u << 31;
  return bits > sign ? ~bits : bits | sign;  // The two zeros are equal.
}

// A radix sort of the keys, a byte at a time.
void sort_by_counting(std::span<Item> items, std::span<Item> spare) {
  std::array<std::array<uint32_t, 256>, 4> starts{};
  for (Item item : items) {
    for (int byte = 0; byte < 4; ++byte) ++starts[byte][item >> (32 + 8 * byte) & 255];
  }
  for (int byte = 0; byte < 4; ++byte, std::swap(items, spare)) {
    std::exclusive_scan(starts[byte].begin(), starts[byte].end(), starts[byte].begin(), 0u);
    for (Item item : items) spare[starts[byte][item >> (32 + 8 * byte) & 255]++] = item;
  }
}

class Ranking {
 public:
  explicit Ranking(Ort::ConstKernelInfo info) : flip_(info.GetAttribute<int64_t>("descending") ? ~0u : 0) {}

  void compute(const Context& context) const {
    const Operand x = context.input(0);
    const int64_t height = x.shape[1], width = x.shape[2], count = *context.input(1).as<int64_t>();
    const int64_t shape[] = {x.shape[0], count, width};
    int64_t* result = context.output<int64_t>(0, shape);
    if (count < 0 || count > height) throw std::runtime_error("selected index k out of range");
    context.parallel_for(x.shape[0] * width, 16 * height, [&](int64_t begin, int64_t end) {
      const Block memory = Memory::host().allocate(2 * height * sizeof(Item));
      const std::span items(reinterpret_cast<Item*>(memory.data()), height);
      for (int64_t column = begin; column < end; ++column) {
        const int64_t table = column / width, place = column % width;
        const float* from = x.as() + table * height * width + place;
        for (int64_t i = 0; i < height; ++i) items[i] = Item{key_of(from[i * width]) ^ flip_} << 32 | i;
        if (count * kFewOf <= height) {
          std::ranges::partial_sort(items, items.begin() + count);
        } else if (height < kWorthCounting) {
          std::ranges::sort(items);
        } else {
          sort_by_counting(items, {items.data() + height, items.size()});
        }
        for (int64_t i = 0; i < count; ++i)
          result[(table * count + i) * width + place] = static_cast<uint32_t>(items[i]);
      }
    });
  }

 private:
  uint32_t flip_;
};

Registration<Ranking> ranking("Ranking");

}  // namespace
}  // namespace torch_ort
