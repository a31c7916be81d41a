// Reads whole rows at indices. ORT's Gather pays a division and a call for each, however short.
#include <cstring>

#include "kernels/bits.h"

namespace torch_ort {
namespace {

template <class T>
void gather(const T* table, const int64_t* index, int64_t count, int64_t width, T* __restrict result) {
  constexpr int64_t kAhead = 8, kLine = 64 / sizeof(T);
  if (width == 1) {
    for (int64_t i = 0; i < count; ++i) result[i] = table[index[i]];
    return;
  }
  const int64_t fetched = std::min(width, 4 * kLine);
  for (int64_t i = 0; i < count; ++i) {
    const T* later = table + index[std::min(i + kAhead, count - 1)] * width;
    for (int64_t j = 0; j < fetched; j += kLine) __builtin_prefetch(later + j);
    std::memcpy(result + i * width, table + index[i] * width, width * sizeof(T));
  }
}

// Tables [tables, height, width], and indices [tables or 1, count] in range -> rows [tables, count, width].
struct GatherRows {
  explicit GatherRows(Ort::ConstKernelInfo) {}

  void compute(const Context& context) const {
    const Operand x = context.input(0), index = context.input(1);
    const int64_t height = x.shape[1], width = x.shape[2], count = index.shape[1];
    const int64_t shape[] = {x.shape[0], count, width};
    with_bits_of(x.type, [&]<class T>(T) {
      T* result = context.output<T>(0, shape);
      if (product(shape) == 0) return;
      context.parallel_for(shape[0] * count, width + 2, [&](int64_t begin, int64_t end) {
        for (int64_t table = begin / count, at = begin; at < end; ++table) {
          const int64_t stop = std::min(end, (table + 1) * count);
          const int64_t* own = index.as<int64_t>() + (index.shape[0] == 1 ? at - table * count : at);
          gather(x.as<T>() + table * height * width, own, stop - at, width, result + at * width);
          at = stop;
        }
      });
    });
  }
};

// A vector of bools, and a count -> the first that many positions at which it is true, then -1.
struct TruePositions {
  explicit TruePositions(Ort::ConstKernelInfo) {}

  void compute(const Context& context) const {
    const Operand mask = context.input(0);
    const int64_t count = *context.input(1).as<int64_t>(), size = mask.shape[0];
    auto* positions = context.output<int64_t>(0, Dims(&count, 1));
    int64_t found = 0;
    for (int64_t i = 0; i < size && found < count; ++i) {
      positions[found] = i;
      found += mask.as<uint8_t>()[i] != 0;
    }
    std::fill(positions + found, positions + count, -1);
  }
};

Registration<GatherRows> gather_rows("GatherRows");
Registration<TruePositions> true_positions("TruePositions");

}  // namespace
}  // namespace torch_ort
