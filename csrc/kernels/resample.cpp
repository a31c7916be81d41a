// A linear map along one dim, in which each result is a weighted sum of a few elements
// (torch_ort/primitives/resampling.py).
#include "kernels/planes.h"

namespace torch_ort {
namespace {

// The terms of each result, one result after the other.
struct Terms {
  struct Term {
    int64_t position;
    float weight;
  };

  std::vector<Term> terms;
  std::vector<int64_t> starts;

  int64_t count() const { return starts.size() - 1; }
  std::span<const Term> of(int64_t result) const {
    return {terms.data() + starts[result], terms.data() + starts[result + 1]};
  }
};

Terms collect(Operand positions, const float* weights, int64_t size, bool transposed) {
  auto for_each_tap = [&](auto visit) {
    for (int64_t row = 0, i = 0; row < positions.shape[0]; ++row) {
      for (int64_t end = i + positions.shape[1]; i < end; ++i) {
        int64_t at = positions.as<int64_t>()[i];
        if (at >= 0 && at < size)
          visit(transposed ? at : row, Terms::Term{transposed ? row : at, weights ? weights[i] : 1});
      }
    }
  };
  Terms sorted{{}, std::vector<int64_t>((transposed ? size : positions.shape[0]) + 1)};
  for_each_tap([&](int64_t result, Terms::Term) { ++sorted.starts[result + 1]; });
  std::partial_sum(sorted.starts.begin(), sorted.starts.end(), sorted.starts.begin());
  sorted.terms.resize(sorted.starts.back());
  auto next = sorted.starts;
  for_each_tap([&](int64_t result, Terms::Term term) { sorted.terms[next[result]++] = term; });
  return sorted;
}

// One result whose elements are lines of `length` floats.
void sum_lines(std::span<const Terms::Term> terms, const float* __restrict from, float* __restrict to,
               int64_t length) {
  if (terms.empty()) return void(std::fill_n(to, length, 0.f));
  for (int64_t i = 0; i < length; ++i) to[i] = from[terms[0].position * length + i] * terms[0].weight;
  for (auto [position, weight] : terms.subspan(1)) {
    for (int64_t i = 0; i < length; ++i) to[i] += from[position * length + i] * weight;
  }
}

// The map along the last dim of kRows rows, which share the cost of reading its terms.
template <int kRows>
void map_rows(const Terms& map, const float* __restrict from, int64_t size, float* __restrict to) {
  for (int64_t result = 0, count = map.count(); result < count; ++result) {
    float sums[kRows];
    // Adding to -0 changes nothing, not even the sign of a zero.
    std::fill_n(sums, kRows, map.of(result).empty() ? 0.f : -0.f);
    for (auto [position, weight] : map.of(result)) {
      for (int row = 0; row < kRows; ++row) sums[row] += from[row * size + position] * weight;
    }
    for (int row = 0; row < kRows; ++row) to[row * count + result] = sums[row];
  }
}

// Takes the input, the positions, the size of the dim that they index, and perhaps the weights.
class Resample {
 public:
  explicit Resample(Ort::ConstKernelInfo info)
      : dim_(info.GetAttribute<int64_t>("dim")), transposed_(info.GetAttribute<int64_t>("transposed")) {}

  void compute(const Context& context) const {
    Operand x = context.input(0);
    const float* weights = context.input_count() > 3 ? context.input(3).as() : nullptr;
    Terms map = collect(context.input(1), weights, *context.input(2).as<int64_t>(), transposed_);
    std::vector<int64_t> shape(x.shape.begin(), x.shape.end());
    const int64_t size = shape[dim_], count = shape[dim_] = map.count();
    const int64_t rows = product(x.shape.first(dim_)), length = product(x.shape.subspan(dim_ + 1));
    float* y = context.output(0, shape);
    int64_t cost = (count + map.terms.size()) * (length == 1 ? 4 : length);
    context.parallel_for(rows, cost, [&](int64_t row, int64_t end) {
      if (length == 1) {
        for (; row + 4 <= end; row += 4) map_rows<4>(map, x.as() + row * size, size, y + row * count);
        for (; row < end; ++row) map_rows<1>(map, x.as() + row * size, size, y + row * count);
      }
      for (; row < end; ++row) {
        for (int64_t i = 0; i < count; ++i) {
          vectorized<sum_lines>(map.of(i), x.as() + row * size * length, y + (row * count + i) * length,
                                length);
        }
      }
    });
  }

 private:
  int64_t dim_;
  bool transposed_;
};

Registration<Resample> registration("Resample");

}  // namespace
}  // namespace torch_ort
