// Writes or reduces whole rows at indices. ONNX's ScatterElements needs an index for each element.
#include "kernels/kernel.h"
#include "kernels/simd.h"
#include "runtime/limits.h"

namespace torch_ort {
namespace {

// In the order of torch_ort/targets/cpu/indices.py.
enum class Reduction { None, Add, Multiply, Max, Min };

template <Reduction kReduction, class T>
T reduced(T old, T update) {
  // Unsigned, an integer may wrap.
  using Wrapping = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
  if constexpr (kReduction == Reduction::None) return update;
  if constexpr (kReduction == Reduction::Add) return Wrapping(old) + Wrapping(update);
  if constexpr (kReduction == Reduction::Multiply) return Wrapping(old) * Wrapping(update);
  bool wins = kReduction == Reduction::Max ? update > old : update < old;
  return wins | (update != update) ? update : old;
}

// What goes into one table.
template <class T>
struct Updates {
  int64_t count, width;
  const int64_t* index;
  // Update `i` is the row `picks[i]`, or else `i`. With a stride of 0, one row serves all.
  const T* rows;
  int64_t row_stride;
  const int64_t* picks;
  // If there are any, each update has a factor for each of its `heads` equal parts.
  const T* factors;
  int64_t factor_stride, heads;

  const T* row(int64_t i) const { return rows + (picks ? picks[i] : i) * row_stride; }
};

// Applies, in their order, the updates to the rows from `low` to `high`.
template <Reduction kReduction, class T>
void apply(const Updates<T> u, T* table, int64_t low, int64_t high) {
  constexpr int64_t kBlock = 512, kAhead = 6, kLine = 64 / sizeof(T);
  const uint64_t span = high - low;
  if (u.width == 1) {
    for (int64_t i = 0; i < u.count; ++i) {
      if (uint64_t(u.index[i]) - low >= span) continue;
      T& to = table[u.index[i]];
      to = reduced<kReduction, T>(to, u.factors ? *u.row(i) * u.factors[i * u.factor_stride] : *u.row(i));
    }
    return;
  }
  const int64_t part = u.width / u.heads, fetched = std::min(u.width, 4 * kLine);
  for (int64_t first = 0; first < u.count; first += kBlock) {
    // Chosen without a branch, which could not be predicted.
    int64_t own[kBlock], found = 0;
    for (int64_t i = first; i < std::min(u.count, first + kBlock); ++i) {
      own[found] = i;
      found += uint64_t(u.index[i]) - low < span;
    }
    for (int64_t k = 0; k < found; ++k) {
      const int64_t i = own[k], later = own[std::min(k + kAhead, found - 1)];
      for (int64_t j = 0; j < fetched; j += kLine) {
        __builtin_prefetch(u.row(later) + j);
        __builtin_prefetch(table + u.index[later] * u.width + j);
      }
      T* to = table + u.index[i] * u.width;
      const T* from = u.row(i);
      if (kReduction != Reduction::Add || !u.factors) {
#pragma GCC ivdep
        for (int64_t j = 0; j < u.width; ++j) to[j] = reduced<kReduction>(to[j], from[j]);
        continue;
      }
      for (int64_t head = 0; head < u.heads; ++head, to += part, from += part) {
        const T factor = u.factors[i * u.factor_stride + head];
#pragma GCC ivdep
        for (int64_t j = 0; j < part; ++j) to[j] += from[j] * factor;
      }
    }
  }
}

// Its inputs:
// - rows [tables, count or 1, width], of float32 or int64;
// - their indices [tables or 1, count], of which any out of range is skipped;
// - the height of a table;
// - the tables to start from, which may be in the memory of the result, or a scalar to fill them with;
// - with `picks`, the row [count] that each update takes, among any number of rows;
// - with `factors`, which only sums of floats have, those [count or 1, heads] of each update.
class ScatterRows {
 public:
  explicit ScatterRows(Ort::ConstKernelInfo info)
      : reduction_(static_cast<Reduction>(info.GetAttribute<int64_t>("reduction"))),
        has_picks_(info.GetAttribute<int64_t>("picks")),
        has_factors_(info.GetAttribute<int64_t>("factors")) {}

  void compute(const Context& context) const {
    bool is_float = context.input(0).type == ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT;
    is_float ? scatter<float>(context) : scatter<int64_t>(context);
  }

 private:
  template <class T>
  void scatter(const Context& context) const {
    const Operand rows = context.input(0), index = context.input(1), start = context.input(3);
    const int64_t tables = rows.shape[0], count = index.shape[1], width = rows.shape[2];
    const int64_t height = *context.input(2).as<int64_t>(), shape[] = {tables, height, width};
    T* result = context.output<T>(0, shape);
    if (product(shape) == 0) return;
    Updates<T> all{count, width, index.as<int64_t>(), rows.as<T>(), rows.shape[1] == 1 ? 0 : width};
    all.picks = has_picks_ ? context.input(4).as<int64_t>() : nullptr;
    all.heads = 1;
    if (has_factors_) {
      const Operand factors = context.input(4 + has_picks_);
      all.factors = factors.as<T>();
      all.heads = factors.shape[1];
      all.factor_stride = factors.shape[0] == 1 ? 0 : all.heads;
    }

    // A thread owns rows of the result, so the order of a sum does not depend on the threads. It reads all
    // the indices of its tables, so there are no more parts than threads, and fewer if rows are narrow.
    const int64_t work = tables * (height + count) * width;
    const int64_t parts = std::clamp<int64_t>(work / (4 * count + 1), 1, thread_count());
    context.parallel_for(parts, work / parts, [&](int64_t first_part, int64_t last_part) {
      const int64_t begin = tables * height * first_part / parts, end = tables * height * last_part / parts;
      if (start.shape.empty()) {
        std::fill(result + begin * width, result + end * width, T(*start.as<T>()));
      } else if (start.data != result) {
        std::copy(start.as<T>() + begin * width, start.as<T>() + end * width, result + begin * width);
      }
      for (int64_t table = begin / height; table * height < end; ++table) {
        const int64_t top = table * height;
        Updates<T> updates = all;
        updates.rows += table * rows.shape[1] * width;
        if (index.shape[0] != 1) updates.index += table * count;
        update(updates, result + top * width, std::max<int64_t>(begin - top, 0), std::min(end - top, height));
      }
    });
  }

  template <class T>
  void update(const Updates<T>& updates, T* table, int64_t low, int64_t high) const {
    switch (reduction_) {
      case Reduction::None:
        return vectorized<apply<Reduction::None, T>>(updates, table, low, high);
      case Reduction::Add:
        return vectorized<apply<Reduction::Add, T>>(updates, table, low, high);
      case Reduction::Multiply:
        return vectorized<apply<Reduction::Multiply, T>>(updates, table, low, high);
      case Reduction::Max:
        return vectorized<apply<Reduction::Max, T>>(updates, table, low, high);
      case Reduction::Min:
        return vectorized<apply<Reduction::Min, T>>(updates, table, low, high);
    }
  }

  Reduction reduction_;
  bool has_picks_, has_factors_;
};

Registration<ScatterRows> scatter_rows("ScatterRows");

}  // namespace
}  // namespace torch_ort
