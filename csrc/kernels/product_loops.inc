// The loops of matrix.h. In each, a tile of the result stays in registers.

constexpr int64_t kRegisters = kLanes == 16 ? 32 : 16;
constexpr int64_t kTileRows = 6, kTileVectors = kRegisters / 8, kPanelWidth = kTileVectors * kStep;
static_assert(kPanelWidth <= kWidestPanel);
constexpr int64_t kLineFloats = 16;

void pack(Matrix from, Panels to) {
  // Rows that lie whole are read a few at a time, from end to end.
  const int64_t band = from.column_stride == 1 ? 16 : from.rows;
  for (int64_t first = 0; first < from.rows; first += band) {
    const Matrix some = from.some_rows({first, std::min(first + band, from.rows)});
    for (int64_t j = 0; j < from.columns; j += kPanelWidth) {
      const int64_t count = std::min(kPanelWidth, from.columns - j), width = divide_up(count, kStep) * kStep;
      float* panel = to.data + j * to.rows + first * width;
      // Whatever lay in the spare lanes might be subnormal, which is slow.
      for (int64_t i = 1; count < width && i <= some.rows; ++i) store(panel + i * width - kStep, Floats{});
      copy(some.some_columns({j, j + count}), {panel, width});
    }
  }
}

// A first factor of `multiply_pairs`.
struct Pairs : Matrix {
  Pairs some_rows(Range range) const { return {Matrix::some_rows(range)}; }
};

[[gnu::always_inline]] inline void add_pairs(Floats& sums, float pair, Floats b) {
  const Unsigneds a = std::bit_cast<uint32_t>(pair) | Unsigneds{};
#ifdef TORCH_ORT_ADD_PAIRS
  TORCH_ORT_ADD_PAIRS(sums, a, b);
#else
  sums += (Floats)(a & 0xffff0000) * (Floats)((Unsigneds)b & 0xffff0000);
  sums += (Floats)(a << 16) * (Floats)((Unsigneds)b << 16);
#endif
}

template <int64_t kRows, int64_t kVectors, bool kHasPairs = false>
struct Tile {
  [[gnu::always_inline]] explicit Tile(Rows result) {
#pragma GCC unroll 6
    for (int64_t i = 0; i < kRows; ++i) {
#pragma GCC unroll 4
      for (int64_t v = 0; v < kVectors; ++v) {
        sums[i][v] = Floats{};
        if (v * kStep % kLineFloats == 0) __builtin_prefetch(result.from(i, v * kStep).data, 1);
      }
    }
  }

  // Adds `factor(i)` times a row of a panel to each row `i`.
  template <class Factor>
  [[gnu::always_inline]] void add(const Factor& factor, const float* row) {
    Floats b[kVectors];
#pragma GCC unroll 4
    for (int64_t v = 0; v < kVectors; ++v) b[v] = load(row + v * kStep);
#pragma GCC unroll 6
    for (int64_t i = 0; i < kRows; ++i) {
      const float a = factor(i);
#pragma GCC unroll 4
      for (int64_t v = 0; v < kVectors; ++v) {
        if constexpr (kHasPairs) add_pairs(sums[i][v], a, b[v]);
        if constexpr (!kHasPairs) sums[i][v] += splat(a) * b[v];
      }
    }
  }

  [[gnu::always_inline]] void write(int64_t columns, Rows result, Terms terms) const {
#pragma GCC unroll 6
    for (int64_t i = 0; i < kRows; ++i) {
#pragma GCC unroll 4
      for (int64_t v = 0; v < kVectors; ++v) {
        const int64_t count = v + 1 < kVectors ? kStep : columns - v * kStep;
        Floats sum = sums[i][v];
        if (terms.data) sum += load_some(terms.data + i * terms.stride + v * kStep, count);
        store_some(result.from(i, v * kStep).data, sum, count);
      }
    }
  }

  Floats sums[kRows][kVectors];
};

template <int64_t kRows, int64_t kVectors, std::derived_from<Matrix> Factor>
[[gnu::noinline]] void multiply_tile(const Factor& a, const float* panel, int64_t columns, Rows result,
                                     const Terms& terms) {
  const int64_t down = a.row_stride, across = a.column_stride;
  const float* factors = a.floats();
  Tile<kRows, kVectors, std::is_same_v<Factor, Pairs>> tile(result);
  const auto step = [&]() __attribute__((always_inline)) {
    tile.add([&](int64_t i) { return factors[i * down]; }, panel);
    factors += across, panel += kVectors * kStep;
  };
  int64_t left = a.columns;
  for (; left >= kLineFloats; left -= kLineFloats) {
    // The next tile's rows, which may be weights that only memory holds.
#pragma GCC unroll 6
    for (int64_t i = 0; i < kRows; ++i) __builtin_prefetch(factors + (kRows + i) * down, 0, 2);
#pragma GCC unroll 4
    for (int64_t k = 0; k < kLineFloats; ++k) step();
  }
  for (; left > 0; --left) step();
  tile.write(columns, result, terms);
}

template <int64_t kRows, int64_t kVectors>
[[gnu::noinline]] void multiply_tile(const Gathered& a, const float* panel, int64_t columns, Rows result,
                                     const Terms& terms) {
  const float* rows[kRows];
#pragma GCC unroll 6
  for (int64_t i = 0; i < kRows; ++i) {
    rows[i] = a.data + a.row_places[i];
    asm("" : "+r"(rows[i]));  // Or the compiler would add the two places anew for each element.
  }
  Tile<kRows, kVectors> tile(result);
#pragma GCC unroll 2
  for (const int64_t place : std::span(a.column_places, a.columns)) {
    tile.add([&](int64_t i) { return rows[i][place]; }, panel);
    panel += kVectors * kStep;
  }
  tile.write(columns, result, terms);
}

template <int64_t kRows = kTileRows, int64_t kVectors = kTileVectors, class Factor>
inline void multiply_any_tile(const Factor& a, const float* panel, int64_t columns, Rows result,
                              const Terms& terms) {
  if constexpr (kRows > 1 && kVectors == kTileVectors) {
    if (a.rows < kRows) return multiply_any_tile<kRows - 1, kVectors>(a, panel, columns, result, terms);
  }
  if constexpr (kVectors > 1) {
    if (columns <= (kVectors - 1) * kStep)
      return multiply_any_tile<kRows, kVectors - 1>(a, panel, columns, result, terms);
  }
  multiply_tile<kRows, kVectors>(a, panel, columns, result, terms);
}

template <class Factor>
void multiply_panels(Factor a, Panels b, Rows result, Terms terms) {
  for (int64_t i = 0, rows; i < a.rows; i += rows) {
    // A last tile of one or two rows would wait for each of its sums.
    const int64_t left = a.rows - i;
    rows = left <= kTileRows ? left : left <= kTileRows + 2 ? 4 : kTileRows;
    const Factor some = a.some_rows({i, i + rows});
    for (int64_t j = 0; j < b.columns; j += kPanelWidth) {
      multiply_any_tile(some, b.data + j * b.rows, std::min(kPanelWidth, b.columns - j), result.from(i, j),
                        terms.from(i, j));
    }
  }
}

void multiply_pairs(Matrix a, Panels b, Rows result, Terms terms) {
  multiply_panels(Pairs{a}, b, result, terms);
}

constexpr int64_t kDotRows = kRegisters == 32 ? 4 : 2;

// The products of a few rows and columns, each still spread over the lanes of a vector.
template <int64_t kRows, int64_t kColumns>
struct Dots {
  [[gnu::always_inline]] Dots() {
#pragma GCC unroll 16
    for (int64_t i = 0; i < kRows * kColumns; ++i) sums[i / kColumns][i % kColumns] = Floats{};
  }

  template <class Row, class Column>
  [[gnu::always_inline]] void add(const Row& row, const Column& column) {
    Floats rows[kRows];
#pragma GCC unroll 4
    for (int64_t i = 0; i < kRows; ++i) rows[i] = row(i);
#pragma GCC unroll 4
    for (int64_t j = 0; j < kColumns; ++j) {
      const Floats b = column(j);
#pragma GCC unroll 4
      for (int64_t i = 0; i < kRows; ++i) sums[i][j] += rows[i] * b;
    }
  }

  [[gnu::always_inline]] float total(int64_t row, int64_t column) const {
    return fold<float>(sums[row][column], Plus());
  }

  [[gnu::always_inline]] void write(Rows result, int64_t apart, bool add) const {
#pragma GCC unroll 16
    for (int64_t i = 0; i < kRows * kColumns; ++i) {
      float& to = *result.from(i / kColumns, i % kColumns * apart).data;
      const float sum = total(i / kColumns, i % kColumns);
      to = add ? to + sum : sum;
    }
  }

  Floats sums[kRows][kColumns];
};

// Calls `work(first, apart, count)` on some tiles, each of `count` columns.
template <class Work>
inline void for_each_tile_of(int64_t columns, Range tiles, const Work& work) {
  const int64_t apart = columns / kDotColumns;
  int64_t j = tiles.first;
  for (; j < std::min(apart, tiles.end); ++j) work(j, apart, std::integral_constant<int64_t, kDotColumns>());
  for (; j < tiles.end; ++j) work(j + apart * (kDotColumns - 1), 0, std::integral_constant<int64_t, 1>());
}

// How far ahead of a stream to fetch.
constexpr int64_t kBytesAhead = 512;

template <int64_t kRows, int64_t kColumns, class T>
void dot_tile(const float* a, int64_t down, const T* b, int64_t across, int64_t apart, int64_t depth,
              Rows result, bool add) {
  Dots<kRows, kColumns> dots;
  const int64_t stride = across * apart, ahead = across == depth ? kBytesAhead / sizeof(T) : across;
  const auto step = [&](int64_t k, int64_t count) __attribute__((always_inline)) {
    dots.add([&](int64_t i) { return load_some(a + i * down + k, count); },
             [&](int64_t j) { return load_some(b + j * stride + k, count); });
  };
  constexpr int64_t kLine = 64 / sizeof(T);
  int64_t k = 0;
  for (; k + kLine <= depth; k += kLine) {
#pragma GCC unroll 4
    for (int64_t j = 0; j < kColumns; ++j) __builtin_prefetch(b + j * stride + k + ahead);
#pragma GCC unroll 4
    for (int64_t i = 0; i < kLine; i += kStep) step(k + i, kStep);
  }
  for (; k + kStep <= depth; k += kStep) step(k, kStep);
  if (k < depth) step(k, depth - k);
  dots.write(result, apart, add);
}

template <int64_t kColumns, int64_t kRows = kDotRows, class T>
[[gnu::always_inline]] inline void dot_rows(const Matrix& a, int64_t i, const T* b, int64_t across,
                                            int64_t apart, Rows result, bool add) {
  for (; i + kRows <= a.rows; i += kRows) {
    dot_tile<kRows, kColumns>(a.floats() + i * a.row_stride, a.row_stride, b, across, apart, a.columns,
                              result.from(i, 0), add);
  }
  if constexpr (kRows > 1) dot_rows<kColumns, kRows / 2>(a, i, b, across, apart, result, add);
}

void dot_columns(Matrix a, Matrix b, Range tiles, Rows result, bool add) {
  with_elements(b, [&](const auto* first) {
    for_each_tile_of(b.columns, tiles, [&](int64_t j, int64_t apart, auto count) {
      dot_rows<count()>(a, 0, first + j * b.column_stride, b.column_stride, apart, result.from(0, j), add);
    });
  });
}

template <int64_t kDepth, class T>
void combine_some_rows(const Matrix& a, const T* b, int64_t down, int64_t columns, Rows result, bool add) {
  for (int64_t i = 0; i < a.rows; ++i) {
    Floats factors[kDepth];
#pragma GCC unroll 8
    for (int64_t k = 0; k < kDepth; ++k) factors[k] = splat(a.floats()[i * a.row_stride + k]);
    float* row = result.from(i, 0).data;
    const auto step = [&](int64_t j, int64_t count) __attribute__((always_inline)) {
      Floats sum{};
#pragma GCC unroll 8
      for (int64_t k = 0; k < kDepth; ++k) {
        __builtin_prefetch(b + (kDepth + k) * down + j, 0, 2);
        sum += factors[k] * load_some(b + k * down + j, count);
      }
      store_some(row + j, add ? load_some(row + j, count) + sum : sum, count);
    };
    int64_t j = 0;
    for (; j + kStep <= columns; j += kStep) step(j, kStep);
    if (j < columns) step(j, columns - j);
  }
}

void combine_rows(Matrix a, Matrix b, Rows result, bool add) {
  constexpr int64_t kDepth = 8;
  with_elements(b, [&](const auto* first) {
    for (int64_t k = 0, depth; k < b.rows; k += depth) {
      depth = k + kDepth <= b.rows ? kDepth : 1;
      const Matrix factors = a.some_columns({k, k + depth});
      const auto* rows = first + k * b.row_stride;
      if (depth == kDepth)
        combine_some_rows<kDepth>(factors, rows, b.row_stride, b.columns, result, add || k);
      if (depth == 1) combine_some_rows<1>(factors, rows, b.row_stride, b.columns, result, add || k);
    }
  });
}
