#include "kernels/gemm.h"

#include <memory>

#include "kernels/scratch.h"
#include "kernels/simd.h"

namespace torch_ort {
namespace {

// The panels that are in use stay in the second level of the cache, and six rows of `a` in the first.
constexpr int64_t kPackedFloats = 64 << 10, kWidestBlock = 256, kDeepestBlock = 2048;
// Rows of `a` that are copied at a time, if they must be.
constexpr int64_t kCopiedRows = 48, kCopiedFloats = kCopiedRows * 512;
// Up to so many rows, packing the second factor costs more than it saves.
constexpr int64_t kFewRows = 4;
// A block that costs more is worth cutting, as long as it has the rows to pay for its packing.
constexpr int64_t kLongBlock = 1 << 20, kTallEnough = 256;
// The least of a stream that is worth taking from a slower thread.
constexpr int64_t kWeightsOfPart = 48 << 10;
// The fewest rows that a thread takes for its own.
constexpr int64_t kRowsOfShare = 96;

struct alignas(64) Workspace {
  float panels[kPackedFloats + kWidestVector], rows[kCopiedFloats];
};

Workspace& workspace() {
  thread_local const auto own = std::make_unique<Workspace>();
  return *own;
}

// Calls `work` on each of the fewest equal parts of `count` that are at most `most`, a multiple of `unit`.
template <class Work>
void in_parts(int64_t count, int64_t most, int64_t unit, const Work& work) {
  if (count <= most) return work(Range{0, count});
  const int64_t parts = divide_up(count, most);
  for (int64_t part = 0; part < parts; ++part) work(Range::part(count, part, parts, unit));
}

Matrix copied(Matrix x, float* to) {
  simd().products.copy(x, {to, x.columns});
  return {to, x.rows, x.columns, x.columns};
}

void dot_columns(const Matrix& a, const Matrix& b, Range tiles, Rows result, bool add) {
  (b.quantized ? simd().products.dot_quantized : simd().products.dot_columns)(a, b, tiles, result, add);
}

void multiply_few_rows(Matrix a, Matrix b, Rows result, bool add) {
  const auto product = [](const Matrix& a, const Matrix& b, Rows result, bool add) {
    if (b.row_stride != 1) return simd().products.combine_rows(a, b, result, add);
    dot_columns(a, b, tiles_of(b.columns), result, add);
  };
  if (a.has_floats() && a.column_stride == 1) return product(a, b, result, add);
  in_parts(a.columns, kCopiedFloats / a.rows, 1, [&](Range depth) {
    product(copied(a.some_columns(depth), workspace().rows), b.some_rows(depth), result, add || depth.first);
  });
}

// Calls `work(depth, panels, result, terms)` on each packed block of the second factor.
template <class Work>
void for_each_packed(int64_t rows, int64_t deepest, int64_t columns, Pack pack, Rows result, Terms terms,
                     const Work& work) {
  in_parts(columns, kWidestBlock, simd().products.panel_width, [&](Range some) {
    const int64_t fitting = kPackedFloats / packed_size(kWidestVector, some.size()) * kWidestVector;
    in_parts(rows, std::min(deepest, fitting), kWidestVector, [&](Range depth) {
      const Panels panels{workspace().panels, depth.size(), some.size()};
      pack(depth, some, panels);
      const Rows own = result.from(0, some.first);
      work(depth, panels, own, depth.first > 0 ? Terms::of(own) : terms.from(0, some.first));
    });
  });
}

auto packer_of(const Matrix& b) {
  return [&b](Range rows, Range columns, Panels panels) {
    simd().products.pack(b.some_rows(rows).some_columns(columns), panels);
  };
}

// Whether its rows are whole pairs of bfloat16s, each where a float could be.
bool has_pairs(const Matrix& x) {
  return x.element == Element::kBFloat16 && x.column_stride == 1 && x.columns % 2 == 0 &&
         x.row_stride % 2 == 0 && reinterpret_cast<uintptr_t>(x.data) % sizeof(float) == 0;
}

Matrix pairs_of(const Matrix& x) { return {x.data, x.rows, x.columns / 2, x.row_stride / 2}; }

void multiply_in_pairs(Matrix a, Matrix b, Rows result, Terms terms) {
  const Matrix left = pairs_of(a), right = pairs_of(b.transposed()).transposed();
  for_each_packed(left.columns, kDeepestBlock, right.columns, packer_of(right), result, terms,
                  [&](Range depth, Panels panels, Rows to, Terms own) {
                    simd().products.multiply_pairs(left.some_columns(depth), panels, to, own);
                  });
}

// Whether the second factor is best read as it lies.
bool has_few_rows(const Matrix& a, const Matrix& b) {
  if (b.quantized && !(a.has_floats() && a.column_stride == 1 && b.row_stride == 1 &&
                       b.rows == b.quantized->row_length && b.quantized->group % Quantized::kBlock == 0))
    return false;
  const bool has_long_columns = b.row_stride == 1 && b.rows >= 128;
  return a.rows <= (has_long_columns ? 2 : 1) * kFewRows;
}

}  // namespace

Matrix matrix_of(const Operand& x, int64_t rows, int64_t columns) {
  return {x.data, rows, columns, columns, 1, x.element()};
}

int64_t packed_size(int64_t rows, int64_t columns) {
  const int64_t lanes = simd().products.lanes;
  return rows * divide_up(columns, lanes) * lanes;
}

void multiply(Matrix a, int64_t columns, Pack pack, Rows result, Terms terms) {
  const ProductLoops& loops = simd().products;
  // A transposed factor takes a line of the cache for each of its columns.
  const bool is_copied = !a.has_floats() || a.column_stride > 128;
  const int64_t deepest = is_copied ? kCopiedFloats / kCopiedRows : a.column_stride > 1 ? 256 : kDeepestBlock;
  for_each_packed(a.columns, deepest, columns, pack, result, terms,
                  [&](Range depth, Panels b, Rows to, Terms own) {
                    const Matrix factor = a.some_columns(depth);
                    if (!is_copied) return loops.multiply(factor, b, to, own);
                    for (int64_t row = 0; row < a.rows; row += kCopiedRows) {
                      const Matrix rows = factor.some_rows({row, std::min(row + kCopiedRows, a.rows)});
                      loops.multiply(copied(rows, workspace().rows), b, to.from(row, 0), own.from(row, 0));
                    }
                  });
}

void multiply(Gathered a, int64_t columns, Pack pack, Rows result, Terms terms) {
  constexpr int64_t kDeepest = 384;
  for_each_packed(a.columns, kDeepest, columns, pack, result, terms,
                  [&](Range depth, Panels b, Rows to, Terms own) {
                    simd().products.multiply_gathered(a.some_columns(depth), b, to, own);
                  });
}

void multiply(Gathered a, Matrix b, Rows result, Terms terms) {
  multiply(a, b.columns, packer_of(b), result, terms);
}

void multiply(Matrix a, Matrix b, Rows result, Terms terms) {
  if (a.rows == 0 || b.columns == 0) return;
  if (a.columns > 0 && !has_few_rows(a, b)) {
    if (kPrefersPairs && has_pairs(a) && has_pairs(b.transposed()))
      return multiply_in_pairs(a, b, result, terms);
    return multiply(a, b.columns, packer_of(b), result, terms);
  }
  for (int64_t row = 0; row < a.rows && terms.data != result.data; ++row) {
    if (terms.data) std::copy_n(terms.from(row, 0).data, b.columns, result.from(row, 0).data);
    if (!terms.data && a.columns == 0) std::fill_n(result.from(row, 0).data, b.columns, 0);
  }
  if (a.columns > 0) multiply_few_rows(a, b, result, terms.data != nullptr);
}

void multiply(Matrix a, Matrix b, Rows result, bool add) { multiply(a, b, result, Terms::of(result, add)); }

bool streams_columns(const Matrix& a, const Matrix& b) {
  return b.row_stride == 1 && a.rows > 0 && a.columns > 0 && b.columns > 0 && has_few_rows(a, b);
}

void stream_columns(const Context& context, Matrix a, const Matrix& b, Rows result) {
  Scratch scratch;
  if (!a.has_floats() || a.column_stride != 1) a = copied(a, scratch.floats(a.rows * a.columns));
  const int64_t tiles = tiles_of(b.columns).end, weights = b.rows * b.columns;
  const int64_t parts =
      std::min(tiles, threads_for(weights) * divide_up(weights, kWeightsOfPart * thread_count()));
  context.parallel_for(parts, weights / parts, [&](int64_t first, int64_t end) {
    dot_columns(a, b, {tiles * first / parts, tiles * end / parts}, result, /*add=*/false);
  });
}

void for_each_block(const Context& context, Products products,
                    c10::function_ref<void(int64_t, Range, Range)> work) {
  const auto [count, rows, depth, columns, tallest] = products;
  if (count == 0 || rows == 0 || columns == 0) return;
  const ProductLoops& loops = simd().products;
  const int64_t cost = (rows * columns / 8 + rows + columns) * depth + rows * columns;
  const int64_t threads = threads_for(count * cost);
  int64_t down = divide_up(rows, tallest), across = divide_up(columns, kWidestBlock);
  // So few rows read the second factor in place, and long stretches of it are read fastest.
  if (rows <= kFewRows) across = divide_up(columns, 16 * kWidestBlock);
  // Elementwise kernels and norms share out rows. If a product does too, its result stays in the cache of the
  // core that reads it next. That pays if each share is larger than the second factor, which all must pack.
  if (count == 1 && rows >= threads * std::max(kRowsOfShare, depth))
    down = divide_up(down, threads) * threads;
  // Blocks above each other each pack the same columns, and blocks side by side each read the same rows.
  const int64_t most_down = divide_up(rows, 12), most_across = divide_up(columns, loops.panel_width);
  for (int64_t blocks; (blocks = count * down * across) % threads && blocks < 6 * threads;) {
    const bool may_cut_columns = across < most_across, may_cut_rows = down < most_down;
    if (!may_cut_columns && !may_cut_rows) break;
    const bool is_wide = columns / across >= 4 * loops.panel_width || columns / across >= rows / down;
    ++(may_cut_columns && (is_wide || !may_cut_rows) ? across : down);
  }
  // Threads that share a core with other work run at different speeds, which more blocks even out.
  while (threads > 1 && count * down * across < 6 * threads && cost / (down * across) > kLongBlock) {
    if (columns / across < 2 * kWidestPanel && rows / down < 2 * kTallEnough) break;
    (columns / across >= 2 * kWidestPanel ? across : down) *= 2;
  }
  // The widths of few blocks differ less if they are cut between vectors.
  const int64_t unit = most_across >= 4 * across ? loops.panel_width : loops.lanes;
  context.parallel_for(count * down * across, divide_up(cost, down * across),
                       [&](int64_t first, int64_t end) {
                         for (int64_t block = first; block < end; ++block) {
                           work(block / down / across, Range::part(rows, block / across % down, down, 6),
                                Range::part(columns, block % across, across, unit));
                         }
                       });
}

}  // namespace torch_ort
