// Matrices as they lie in tensors, and the loops that products are made of. `simd()` gives the loops.
#pragma once

#include <algorithm>
#include <cstdint>

#include "kernels/halves.h"

namespace torch_ort {

constexpr int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }

struct Range {
  int64_t first, end;

  int64_t size() const { return end - first; }

  // One of `parts` nearly equal parts of `count`, which begin at multiples of `unit`. None is empty if there
  // are at least as many units as parts.
  static Range part(int64_t count, int64_t part, int64_t parts, int64_t unit = 1) {
    const int64_t units = divide_up(count, unit);
    return {units * part / parts * unit, std::min(units * (part + 1) / parts * unit, count)};
  }
};

// Rows of weights as small integers. A weight is `(code - zero) * scale`, rounded.
struct Quantized {
  // Codes of four bits lie in blocks of this many. A block is four 32-bit words, which take its codes in
  // turn, from their low bits up.
  static constexpr int64_t kBlock = 32;

  const int8_t* codes;
  bool has_four_bits;
  int64_t row_length;
  // How many consecutive codes share a scale and a zero. There may be no zeros, or neither.
  int64_t group;
  const float* scales;
  const int8_t* zeros;
  Element rounding;
};

// One of its strides is 1.
struct Matrix {
  const void* data;
  int64_t rows, columns, row_stride, column_stride = 1;
  Element element = Element::kFloat;
  // In place of `data`: weights, and the number of the first among them.
  const Quantized* quantized = nullptr;
  int64_t first_code = 0;

  bool has_floats() const { return element == Element::kFloat && !quantized; }
  const float* floats() const { return static_cast<const float*>(data); }
  Matrix transposed() const {
    return {data, columns, rows, column_stride, row_stride, element, quantized, first_code};
  }
  Matrix some_rows(Range range) const {
    Matrix some = *this;
    some.rows = range.size();
    if (quantized) some.first_code += range.first * row_stride;
    if (!quantized) some.data = advanced(data, element, range.first * row_stride);
    return some;
  }
  Matrix some_columns(Range range) const { return transposed().some_rows(range).transposed(); }
};

// A matrix whose element (i, j) is `data[row_places[i] + column_places[j]]`, such as the patches of an image.
struct Gathered {
  const float* data;
  const int64_t *row_places, *column_places;
  int64_t rows, columns;

  Gathered some_rows(Range range) const {
    return {data, row_places + range.first, column_places, range.size(), columns};
  }
  Gathered some_columns(Range range) const {
    return {data, row_places, column_places + range.first, rows, range.size()};
  }
};

// Where the floats of a matrix are to go.
struct Rows {
  float* data;
  int64_t stride;

  Rows from(int64_t row, int64_t column) const { return {data + row * stride + column, stride}; }
};

// What a product is added to, if anything: its result as it was, or one row for all.
struct Terms {
  const float* data = nullptr;
  int64_t stride = 0;

  static Terms of(Rows result, bool add = true) { return {add ? result.data : nullptr, result.stride}; }
  Terms from(int64_t row, int64_t column) const {
    return {data ? data + row * stride + column : data, stride};
  }
};

// The second factor of a product, cut into panels of `panel_width` columns that lie one after another. The
// last is as many whole vectors wide as it needs.
struct Panels {
  float* data;
  int64_t rows, columns;
};

constexpr int64_t kWidestPanel = 64;

// `dot_columns` works on tiles of so many columns, and then on a tile for each that is left. Those of a tile
// are far apart, so that each is a stream of its own through memory: four are read a sixth faster than one.
constexpr int64_t kDotColumns = 4;

constexpr Range tiles_of(int64_t columns) { return {0, columns / kDotColumns + columns % kDotColumns}; }

// The products write `a b` to `result`, plus `terms`, or `add` it. No factor is empty.
struct ProductLoops {
  int64_t lanes, panel_width;
  void (*copy)(Matrix from, Rows to);
  void (*pack)(Matrix from, Panels to);
  // `a` is of floats.
  void (*multiply)(Matrix a, Panels b, Rows result, Terms terms);
  void (*multiply_gathered)(Gathered a, Panels b, Rows result, Terms terms);
  // These two read `b` once, in the order in which it lies: by columns and by rows. `a` is a few whole rows
  // of floats.
  void (*dot_columns)(Matrix a, Matrix b, Range tiles, Rows result, bool add);
  void (*combine_rows)(Matrix a, Matrix b, Rows result, bool add);
  // `dot_columns` for columns that are whole rows of quantized weights, in groups of whole blocks.
  void (*dot_quantized)(Matrix a, Matrix b, Range tiles, Rows result, bool add);
  // `multiply`, where the bits of each float are two bfloat16s, which follow each other in the sum.
  void (*multiply_pairs)(Matrix a, Panels b, Rows result, Terms terms);
};

}  // namespace torch_ort
