// The largest or smallest float of each column of [tables, height, width], or its row. NaN wins.
#include <vector>

#include "kernels/kernel.h"
#include "kernels/simd.h"

namespace torch_ort {
namespace {

constexpr int64_t kTile = 512;      // Columns that one task takes.
constexpr int64_t kRowsAsOne = 32;  // Of rows too narrow for vectors.
constexpr int64_t kBand = 1 << 16;  // The floats in a part of a tall, narrow table.

template <bool kLargest>
[[gnu::always_inline]] inline float winner(float best, float x) {
  return (kLargest ? x > best : x < best) | (x != x) ? x : best;
}

template <bool kLargest>
void fold_rows(float* __restrict best, const float* x, int64_t rows, int64_t columns, int64_t stride) {
  for (; rows > 0; --rows, x += stride) {
    for (int64_t c = 0; c < columns; ++c) best[c] = winner<kLargest>(best[c], x[c]);
  }
}

template <bool kLargest>
void extremes(float* __restrict best, const float* x, int64_t rows, int64_t columns, int64_t stride) {
  std::copy_n(x, columns, best);
  if (stride * kRowsAsOne <= kTile && rows >= kRowsAsOne) {
    // The last group of rows is taken first, and may overlap the one before it.
    float wide[kTile];
    const int64_t width = stride * kRowsAsOne;
    std::copy_n(x + rows * stride - width, width, wide);
    if (stride == 1) {
      fold_rows<kLargest>(wide, x, rows / kRowsAsOne, kRowsAsOne, kRowsAsOne);
    } else {
      fold_rows<kLargest>(wide, x, rows / kRowsAsOne, width, width);
    }
    for (int64_t half = width / 2; half >= stride; half /= 2) {
      fold_rows<kLargest>(wide, wide + half, 1, half, 0);
    }
    std::copy_n(wide, columns, best);
  } else if (stride == 1) {
    fold_rows<kLargest>(best, x, rows, 1, 1);
  } else {
    fold_rows<kLargest>(best, x, rows, columns, stride);
  }
}

[[gnu::always_inline]] inline bool is_match(float x, float best) { return (x == best) | (x != x); }

void first_rows(int64_t* __restrict index, const float* best, const float* x, int64_t rows, int64_t columns,
                int64_t stride) {
  if (stride > 1) {
    for (int64_t row = rows - 1; row >= 0; --row) {
      for (int64_t c = 0; c < columns; ++c)
        index[c] = is_match(x[row * stride + c], best[c]) ? row : index[c];
    }
    return;
  }
  int64_t row = 0;
  for (; row + kRowsAsOne < rows; row += kRowsAsOne) {
    int matches = 0;
#pragma GCC unroll 1
    for (int64_t i = 0; i < kRowsAsOne; ++i) matches += is_match(x[row + i], *best);
    if (matches) break;
  }
  while (row + 1 < rows && !is_match(x[row], *best)) ++row;
  *index = row;
}

template <bool kGivesIndex>
class Extreme {
 public:
  explicit Extreme(Ort::ConstKernelInfo info) : largest_(info.GetAttribute<int64_t>("largest")) {}

  void compute(const Context& context) const {
    const Operand x = context.input(0);
    const int64_t tables = x.shape[0], height = x.shape[1], width = x.shape[2], shape[]{tables, width};
    auto* y = context.output<std::conditional_t<kGivesIndex, int64_t, float>>(0, shape);
    const int64_t across = (width + kTile - 1) / kTile;
    const bool is_one_task = tables * across == 1;
    context.parallel_for(tables * across, height * std::min(width, kTile), [&](int64_t first, int64_t last) {
      float best[kTile];
      for (int64_t task = first; task < last; ++task) {
        const int64_t table = across > 1 ? task / across : task, column = (task - table * across) * kTile;
        const int64_t columns = std::min(kTile, width - column);
        const float* start = x.as() + table * height * width + column;
        if (is_one_task && height * width > 2 * kBand) {
          find_by_bands(context, best, start, height, width);
        } else {
          find(best, start, height, columns, width);
        }
        if constexpr (kGivesIndex) {
          vectorized<first_rows>(y + table * width + column, best, start, height, columns, width);
        } else {
          std::copy_n(best, columns, y + table * width + column);
        }
      }
    });
  }

 private:
  void find(float* best, const float* x, int64_t rows, int64_t columns, int64_t stride) const {
    if (largest_) return vectorized<extremes<true>>(best, x, rows, columns, stride);
    vectorized<extremes<false>>(best, x, rows, columns, stride);
  }

  void find_by_bands(const Context& context, float* best, const float* x, int64_t height,
                     int64_t width) const {
    const int64_t bands = height * width / kBand;
    std::vector<float> partial(bands * width);
    context.parallel_for(bands, kBand, [&](int64_t first, int64_t last) {
      for (int64_t band = first; band < last; ++band) {
        const int64_t top = height * band / bands, bottom = height * (band + 1) / bands;
        find(&partial[band * width], x + top * width, bottom - top, width, width);
      }
    });
    find(best, partial.data(), bands, width, width);
  }

  bool largest_;
};

Registration<Extreme<false>> values("Extreme");
Registration<Extreme<true>> indices("ExtremeIndex");

}  // namespace
}  // namespace torch_ort
