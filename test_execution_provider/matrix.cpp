#include "matrix.h"

#include <algorithm>
#include <array>
#include <vector>

// The loader picks the version for the processor, so the library needs no -march flag to be fast.
#if defined(__x86_64__) && defined(__GLIBC__)
#define TEST_EP_SIMD_VERSIONS __attribute__((target_clones("fma", "default")))
#else
#define TEST_EP_SIMD_VERSIONS
#endif

namespace test_ep {
namespace {

// The sums of one tile of the result fit in vector registers.
constexpr int64_t kTileRows = 4, kTileColumns = 16;
// Only this many products are summed in float32, so the rounding error does not grow with the inner size.
constexpr int64_t kChunk = 128;

using PanelRow = std::array<float, kTileColumns>;
using Tile = std::array<std::array<double, kTileColumns>, kTileRows>;

// One tile of a @ b, from the columns of b in `panel`. Rows past the end of a repeat its last.
TEST_EP_SIMD_VERSIONS Tile multiply_tile(const Matrix& a, int64_t first_row, const PanelRow* panel) {
  int64_t rows[kTileRows];
  for (int64_t r = 0; r < kTileRows; ++r) rows[r] = std::min(first_row + r, a.rows - 1);

  Tile tile{};
  for (int64_t start = 0; start < a.columns; start += kChunk) {
    const int64_t stop = std::min(start + kChunk, a.columns);
    float sums[kTileRows][kTileColumns] = {};
    for (int64_t k = start; k < stop; ++k) {
#pragma GCC unroll 4
      for (int64_t r = 0; r < kTileRows; ++r) {
        const float factor = a(rows[r], k);
#pragma GCC unroll 4
        for (int64_t c = 0; c < kTileColumns; ++c) sums[r][c] += factor * panel[k][c];
      }
    }
    for (int64_t r = 0; r < kTileRows; ++r) {
      for (int64_t c = 0; c < kTileColumns; ++c) tile[r][c] += sums[r][c];
    }
  }
  return tile;
}

}  // namespace

void multiply(float alpha, const Matrix& a, const Matrix& b, float* out) {
  // A contiguous copy of a few columns of b stays in cache while every row of a passes over it.
  std::vector<PanelRow> panel(b.rows);
  for (int64_t column = 0; column < b.columns; column += kTileColumns) {
    const int64_t width = std::min(kTileColumns, b.columns - column);
    for (int64_t k = 0; k < b.rows; ++k) {
      for (int64_t c = 0; c < width; ++c) panel[k][c] = b(k, column + c);
    }
    for (int64_t row = 0; row < a.rows; row += kTileRows) {
      const Tile tile = multiply_tile(a, row, panel.data());
      for (int64_t r = 0; r < std::min(kTileRows, a.rows - row); ++r) {
        float* target = out + (row + r) * b.columns + column;
        for (int64_t c = 0; c < width; ++c) target[c] = static_cast<float>(alpha * tile[r][c]);
      }
    }
  }
}

}  // namespace test_ep
