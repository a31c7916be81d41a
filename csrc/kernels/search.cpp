// Binary search and membership, in floats, doubles or int64.
#include <bit>
#include <vector>

#include "kernels/kernel.h"

namespace torch_ort {
namespace {

template <class Use>
void with_number_of(ONNXTensorElementDataType type, const Use& use) {
  switch (type) {
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT:
      return use(float{});
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_DOUBLE:
      return use(double{});
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64:
      return use(int64_t{});
    default:
      throw std::runtime_error("elements of this type cannot be searched");
  }
}

// How many of `row` come before. It probes where PyTorch does, so the two agree on a row that holds NaN.
template <class T, class IsBefore>
int64_t count_before(const T* row, int64_t size, const IsBefore& is_before) {
  int64_t low = 0;
  while (size > 0) {
    const int64_t half = size / 2, rises = is_before(row[low + half]);
    low += -rises & (half + 1);
    size = half - (rises & ~size);
  }
  return low;
}

int64_t cost_of_search(int64_t size) { return 8 * std::bit_width(uint64_t(size)); }

// Sorted rows, and a row of numbers for each -> the place of each number.
class Bisect {
 public:
  explicit Bisect(Ort::ConstKernelInfo info) : counts_equal_(info.GetAttribute<int64_t>("counts_equal")) {}

  void compute(const Context& context) const {
    const Operand rows = context.input(0), wanted = context.input(1);
    const int64_t size = rows.shape[1], per_row = wanted.shape[1];
    int64_t* places = context.output<int64_t>(0, wanted.shape);
    with_number_of(rows.type, [&]<class T>(T) {
      context.parallel_for(product(wanted.shape), cost_of_search(size), [&](int64_t begin, int64_t end) {
        while (begin < end) {
          const int64_t row = begin / per_row;
          const T* sorted = rows.as<T>() + row * size;
          for (const int64_t stop = std::min(end, (row + 1) * per_row); begin < stop; ++begin) {
            const T x = wanted.as<T>()[begin];
            places[begin] = counts_equal_ ? count_before(sorted, size, [x](T v) { return !(v > x); })
                                          : count_before(sorted, size, [x](T v) { return !(v >= x); });
          }
        }
      });
    });
  }

 private:
  bool counts_equal_;
};

// Two vectors, the second not empty -> whether each of the first is in the second.
class IsIn {
 public:
  explicit IsIn(Ort::ConstKernelInfo) {}

  void compute(const Context& context) const {
    const Operand x = context.input(0), candidates = context.input(1);
    bool* found = context.output<bool>(0, x.shape);
    with_number_of(x.type, [&]<class T>(T) {
      const std::span all(x.as<T>(), x.shape[0]), some(candidates.as<T>(), candidates.shape[0]);
      if constexpr (std::is_integral_v<T>) {
        if (look_up(context, all, some, found)) return;
      }
      search(context, all, some, found);
    });
  }

 private:
  // In a table of flags, unless that would be larger than the operands.
  static bool look_up(const Context& context, Dims x, Dims candidates, bool* found) {
    const auto [least, most] = std::ranges::minmax(candidates);
    const uint64_t first = least, span = most - first;
    if (span >= x.size_bytes() + candidates.size_bytes()) return false;
    std::vector<uint8_t> flags(span + 2);
    for (int64_t candidate : candidates) flags[candidate - first] = true;
    context.parallel_for(x.size(), 2, [=, table = flags.data()](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) found[i] = table[std::min(x[i] - first, span + 1)];
    });
    return true;
  }

  template <class T>
  static void search(const Context& context, std::span<const T> x, std::span<const T> candidates,
                     bool* found) {
    std::vector<T> sorted;
    std::ranges::copy_if(candidates, std::back_inserter(sorted), [](T v) { return v == v; });
    std::ranges::sort(sorted);
    const int64_t size = sorted.size();
    context.parallel_for(x.size(), cost_of_search(size), [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const int64_t place = count_before(sorted.data(), size, [&](T v) { return v < x[i]; });
        found[i] = place < size && sorted[place] == x[i];
      }
    });
  }
};

Registration<Bisect> bisect("Bisect");
Registration<IsIn> is_in("IsIn");

}  // namespace
}  // namespace torch_ort
