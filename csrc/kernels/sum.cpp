// Sum: adds the floats of its input, or their squares, over the sorted `axes`, which it drops or keeps.
// A few floats at a time are added as floats, and those sums as doubles. The order of additions depends on
// the shape alone, so the result does not change with the number of threads.
#include <cstring>
#include <vector>

#include "kernels/kernel.h"
#include "kernels/simd.h"

namespace torch_ort {
namespace {

constexpr int64_t kLanes = 8;
using Floats = float __attribute__((vector_size(kLanes * sizeof(float))));

constexpr int64_t kBlock = 32 * kLanes;  // Consecutive floats that are added as floats.
constexpr int64_t kTile = 1024;          // Columns whose sums stay in the first cache.
constexpr int64_t kEnoughTasks = 16;
constexpr int64_t kLeastTask = 32768;

template <bool kSquares, class T>
[[gnu::always_inline]] inline T term(const float* x) {
  T value;
  std::memcpy(&value, x, sizeof(T));
  return kSquares ? value * value : value;
}

template <bool kSquares, class T>
[[gnu::always_inline]] inline T four_terms(const float* x, int64_t stride) {
  return (term<kSquares, T>(x) + term<kSquares, T>(x + stride)) +
         (term<kSquares, T>(x + 2 * stride) + term<kSquares, T>(x + 3 * stride));
}

template <bool kSquares>
double sum_run(const float* x, int64_t count) {
  double sum = 0;
  int64_t i = 0;
  while (i + kLanes <= count) {
    int64_t end = std::min(count, i + kBlock);
    Floats v{};
    for (; i + 4 * kLanes <= end; i += 4 * kLanes) v += four_terms<kSquares, Floats>(x + i, kLanes);
    for (; i + kLanes <= end; i += kLanes) v += term<kSquares, Floats>(x + i);
    sum += ((v[0] + v[4]) + (v[2] + v[6])) + ((v[1] + v[5]) + (v[3] + v[7]));
  }
  for (; i < count; ++i) sum += term<kSquares, float>(x + i);
  return sum;
}

template <bool kSquares>
void add_rows(double* sums, const float* x, int64_t rows, int64_t columns, int64_t stride) {
  for (; rows >= 8; rows -= 8, x += 8 * stride) {
#pragma GCC ivdep
    for (int64_t c = 0; c < columns; ++c) {
      sums[c] += four_terms<kSquares, float>(x + c, stride) +
                 four_terms<kSquares, float>(x + c + 4 * stride, stride);
    }
  }
  for (; rows > 0; --rows, x += stride) {
#pragma GCC ivdep
    for (int64_t c = 0; c < columns; ++c) sums[c] += term<kSquares, float>(x + c);
  }
}

// The same for whole rows that are too short for vectors: several are taken as one.
template <bool kSquares>
void add_narrow_rows(double* sums, const float* x, int64_t rows, int64_t width) {
  double wide[kLanes * kLanes];
  std::fill_n(wide, kLanes * width, 0.0);
  add_rows<kSquares>(wide, x, rows / kLanes, kLanes * width, kLanes * width);
  add_rows<kSquares>(sums, x + rows / kLanes * kLanes * width, rows % kLanes, width, width);
  for (int64_t row = 0; row < kLanes; ++row) {
    for (int64_t c = 0; c < width; ++c) sums[c] += wide[row * width + c];
  }
}

// The sum of each of `count` consecutive runs, which are too short for vectors.
template <bool kSquares>
void sum_short_runs(const float* x, int64_t run, int64_t count, float* y) {
  for (int64_t i = 0; i < count; ++i, x += run) {
    double sum = 0;
#pragma GCC unroll 8
    for (int64_t j = 0; j < run; ++j) sum += term<kSquares, float>(x + j);
    y[i] = sum;
  }
}

// Some of a tensor's axes, innermost first, taken as one.
struct Axes {
  struct Axis {
    int64_t size, stride;
  };
  std::vector<Axis> axes;
  int64_t count = 1;

  void add_outer(int64_t size, int64_t stride) {
    count *= size;
    if (!axes.empty() && axes.back().size * axes.back().stride == stride) {
      axes.back().size *= size;
    } else {
      axes.push_back({size, stride});
    }
  }

  int64_t offset(int64_t index) const {
    if (axes.empty()) return 0;
    int64_t offset = 0;
    for (const Axis* axis = axes.data(); axis != &axes.back(); ++axis) {
      offset += index % axis->size * axis->stride;
      index /= axis->size;
    }
    return offset + index * axes.back().stride;
  }
};

// The input as `kept` by `summed` rows of `width` consecutive floats.
struct Layout {
  Axes kept, summed;
  int64_t width = 1;

  Layout(Dims shape, Dims axes) {
    int64_t stride = 1;
    for (int64_t dim = std::ssize(shape) - 1; dim >= 0; stride *= shape[dim--]) {
      if (shape[dim] == 1) continue;
      if (std::ranges::binary_search(axes, dim)) {
        summed.add_outer(shape[dim], stride);
      } else if (summed.axes.empty()) {
        width *= shape[dim];
      } else {
        kept.add_outer(shape[dim], stride);
      }
    }
    if (summed.axes.empty()) summed.add_outer(1, width);
  }

  // Sets `sums` to those of the summed rows `begin` to `end` of `x`.
  template <bool kSquares>
  void sum(double* sums, const float* x, int64_t columns, int64_t begin, int64_t end) const {
    int64_t run = summed.axes[0].size;
    if (width == 1) {
      *sums = 0;
    } else {
      std::fill_n(sums, columns, 0.0);
    }
    for (int64_t rows = begin ? run - begin % run : run; begin < end; begin += rows, rows = run) {
      rows = std::min(rows, end - begin);
      if (width == 1) {
        *sums += vectorized<sum_run<kSquares>>(x + summed.offset(begin), rows);
      } else if (width < kLanes && rows >= 8 * kLanes) {
        vectorized<add_narrow_rows<kSquares>>(sums, x + summed.offset(begin), rows, width);
      } else {
        vectorized<add_rows<kSquares>>(sums, x + summed.offset(begin), rows, columns, width);
      }
    }
  }
};

template <bool kSquares>
void sum(const Context& context, const Layout& layout, const float* x, float* y) {
  int64_t width = layout.width, rows = layout.summed.count, results = layout.kept.count * width;
  if (width == 1 && rows < kLanes && layout.summed.axes.size() == 1) {
    return context.parallel_for(results, 2 * rows, [&](int64_t first, int64_t last) {
      sum_short_runs<kSquares>(x + first * rows, rows, last - first, y + first);
    });
  }
  int64_t tiles_across = (width + kTile - 1) / kTile, tiles = layout.kept.count * tiles_across;
  int64_t cost = rows * std::min(width, kTile);
  // Few results would leave threads idle, so their rows are split into parts too.
  int64_t parts = std::max<int64_t>(1, std::min(kEnoughTasks / tiles, cost / kLeastTask));
  std::vector<double> partial(parts > 1 ? parts * results : 0);
  context.parallel_for(parts * tiles, cost / parts, [&](int64_t first, int64_t last) {
    double sums[kTile];
    for (int64_t task = first; task < last; ++task) {
      int64_t part = parts > 1 ? task / tiles : 0, tile = task - part * tiles;
      int64_t outer = tiles_across > 1 ? tile / tiles_across : tile,
              column = (tile - outer * tiles_across) * kTile;
      int64_t columns = std::min(kTile, width - column), position = outer * width + column;
      const float* start = x + layout.kept.offset(outer) + column;
      if (parts == 1) {
        layout.sum<kSquares>(sums, start, columns, 0, rows);
        std::copy_n(sums, columns, y + position);
      } else {
        layout.sum<kSquares>(sums, start, columns, rows * part / parts, rows * (part + 1) / parts);
        std::copy_n(sums, columns, &partial[part * results + position]);
      }
    }
  });
  if (parts == 1) return;
  for (int64_t part = 1; part < parts; ++part) {
    for (int64_t i = 0; i < results; ++i) partial[i] += partial[part * results + i];
  }
  std::copy_n(partial.begin(), results, y);
}

class Sum {
 public:
  explicit Sum(Ort::ConstKernelInfo info)
      : axes_(info.GetAttributes<int64_t>("axes")),
        keepdims_(info.GetAttribute<int64_t>("keepdims")),
        squares_(info.GetAttribute<int64_t>("squares")) {}

  void compute(const Context& context) const {
    Operand x = context.input(0);
    std::vector<int64_t> shape;
    for (int64_t dim = 0; dim < std::ssize(x.shape); ++dim) {
      bool is_summed = std::ranges::binary_search(axes_, dim);
      if (!is_summed || keepdims_) shape.push_back(is_summed ? 1 : x.shape[dim]);
    }
    float* y = context.output(0, shape);
    if (product(x.shape) == 0) {
      std::fill_n(y, product(shape), 0.0f);
    } else {
      (squares_ ? sum<true> : sum<false>)(context, Layout(x.shape, axes_), x.as(), y);
    }
  }

 private:
  std::vector<int64_t> axes_;
  bool keepdims_, squares_;
};

Registration<Sum> registration("Sum");

}  // namespace
}  // namespace torch_ort
