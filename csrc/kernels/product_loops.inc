// RowLoops::multiply. A panel of `b` is copied to the stack, and a few rows of the result stay in registers.

constexpr int64_t kPanelColumns = 2 * kStep, kPanelRows = 128, kTileRows = 6;

using Panel = float[kPanelRows][kPanelColumns];

inline void transpose_square(const float* from, int64_t stride, float* to) {
  using Four = float __attribute__((vector_size(16)));
  Four x[4];
  for (int i = 0; i < 4; ++i) std::memcpy(&x[i], from + i * stride, sizeof(Four));
  for (int pass = 0; pass < 2; ++pass) {
    const Four a = x[0], b = x[1], c = x[2], d = x[3];
    x[0] = __builtin_shufflevector(a, c, 0, 4, 1, 5), x[1] = __builtin_shufflevector(a, c, 2, 6, 3, 7);
    x[2] = __builtin_shufflevector(b, d, 0, 4, 1, 5), x[3] = __builtin_shufflevector(b, d, 2, 6, 3, 7);
  }
  for (int i = 0; i < 4; ++i) std::memcpy(to + i * kPanelColumns, &x[i], sizeof(Four));
}

// Columns past those of `b` are zero.
inline void pack(const Submatrix& b, Panel& panel) {
  if (b.columns < kPanelColumns) std::memset(panel, 0, b.rows * sizeof panel[0]);
  int64_t rows = 0, columns = 0;  // Those that the fast loops cover.
  if (b.column_stride == 1) {
    rows = b.rows, columns = b.columns - b.columns % kStep;
    for (int64_t i = 0; i < rows; ++i) {
      if (columns >= kStep) store(panel[i], load(b.data + i * b.row_stride));
      if (columns > kStep) store(panel[i] + kStep, load(b.data + i * b.row_stride + kStep));
    }
  } else {
    rows = b.rows - b.rows % 4, columns = b.columns - b.columns % 4;
    for (int64_t j = 0; j < columns; j += 4) {
      for (int64_t i = 0; i < rows; i += 4)
        transpose_square(b.data + j * b.column_stride + i, b.column_stride, &panel[i][j]);
    }
  }
  for (int64_t j = 0; j < b.columns; ++j) {
    for (int64_t i = j < columns ? rows : 0; i < b.rows; ++i)
      panel[i][j] = b.data[i * b.row_stride + j * b.column_stride];
  }
}

template <int64_t kRows>
void multiply_panel(Submatrix a, const Panel& panel, int64_t columns, float* result, int64_t stride,
                    bool add) {
  for (; a.rows >= kRows; a.rows -= kRows, a.data += kRows * a.row_stride, result += kRows * stride) {
    Floats left[kRows] = {}, right[kRows] = {};
    for (int64_t k = 0; k < a.columns; ++k) {
      const Floats first = load(panel[k]), second = load(panel[k] + kStep);
#pragma GCC unroll 6
      for (int64_t i = 0; i < kRows; ++i) {
        const Floats factor = splat(a.data[i * a.row_stride + k * a.column_stride]);
        left[i] += factor * first, right[i] += factor * second;
      }
    }
#pragma GCC unroll 6
    for (int64_t i = 0; i < kRows; ++i) {
      float* row = result + i * stride;
      if (columns == kPanelColumns) {
        store(row, add ? load(row) + left[i] : left[i]);
        store(row + kStep, add ? load(row + kStep) + right[i] : right[i]);
      } else {
        float sums[kPanelColumns];
        store(sums, left[i]), store(sums + kStep, right[i]);
        for (int64_t j = 0; j < columns; ++j) row[j] = add ? row[j] + sums[j] : sums[j];
      }
    }
  }
  if constexpr (kRows > 1) {
    if (a.rows > 0) multiply_panel<(kRows > 2 ? kRows - 2 : 1)>(a, panel, columns, result, stride, add);
  }
}

void multiply(Submatrix a, Submatrix b, float* result, int64_t stride, bool add) {
  alignas(64) Panel panel;
  for (int64_t k = 0; k < b.rows; k += kPanelRows) {
    const int64_t rows = b.rows - k < kPanelRows ? b.rows - k : kPanelRows;
    const Submatrix part{a.data + k * a.column_stride, a.rows, rows, a.row_stride, a.column_stride};
    for (int64_t j = 0; j < b.columns; j += kPanelColumns) {
      const int64_t columns = b.columns - j < kPanelColumns ? b.columns - j : kPanelColumns;
      const float* corner = b.data + k * b.row_stride + j * b.column_stride;
      pack({corner, rows, columns, b.row_stride, b.column_stride}, panel);
      multiply_panel<kTileRows>(part, panel, columns, result + j, stride, add || k > 0);
    }
  }
}
