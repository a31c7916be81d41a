// Copies of matrices, which widen and transpose.

// Swaps the blocks beside the diagonal of each square whose side is twice `kSide`, then in larger squares.
template <int kSide = 1>
[[gnu::always_inline]] inline void transpose(Floats (&x)[kLanes]) {
  const Ints lane = lane_numbers(), is_right = (lane & kSide) != 0;
  const Ints upper = lane + (is_right & static_cast<int>(kLanes - kSide));
#pragma GCC unroll 16
  for (size_t i = 0; i < kLanes; ++i) {
    if (i & kSide) continue;
    const Floats a = x[i], b = x[i + kSide];
#ifdef __clang__
    for (size_t j = 0; j < kLanes; ++j) {
      x[i][j] = is_right[j] ? b[j - kSide] : a[j];
      x[i + kSide][j] = is_right[j] ? b[j] : a[upper[j] + kSide];
    }
#else
    x[i] = __builtin_shuffle(a, b, upper), x[i + kSide] = __builtin_shuffle(a, b, upper + kSide);
#endif
  }
  if constexpr (2 * kSide < kLanes) transpose<2 * kSide>(x);
}

// Writes `rows` by `columns` floats, or a square of vectors if there are more.
template <class T>
[[gnu::always_inline]] inline void transpose_square(const T* from, int64_t stride, Rows to, int64_t rows,
                                                    int64_t columns) {
  Floats x[kLanes];
#pragma GCC unroll 16
  for (int64_t i = 0; i < kStep; ++i) x[i] = i < columns ? load_some(from + i * stride, rows) : Floats{};
  transpose(x);
#pragma GCC unroll 16
  for (int64_t i = 0; i < kStep; ++i) {
    if (i < rows) store_some(to.data + i * to.stride, x[i], columns);
  }
}

template <class T>
[[gnu::noinline]] void transpose_edge(const T* from, int64_t stride, Rows to, int64_t rows, int64_t columns) {
  transpose_square(from, stride, to, rows, columns);
}

template <class T>
void copy_elements(const T* from, const Matrix& x, const Rows to) {
  const int64_t rows = x.rows, columns = x.columns;
  if (x.column_stride == 1) {
    for (int64_t i = 0; i < rows; ++i, from += x.row_stride) {
      float* row = to.data + i * to.stride;
      int64_t j = 0;
      for (; j + kStep <= columns; j += kStep) store(row + j, load_widened(from + j));
      if (j < columns) store_some(row + j, load_some(from + j, columns - j), columns - j);
    }
    return;
  }
  const int64_t stride = x.column_stride;
  for (int64_t j = 0; j < columns; j += kStep) {
    for (int64_t i = 0; i < rows; i += kStep) {
      if (i + kStep <= rows && j + kStep <= columns) {
        transpose_square(from + j * stride + i, stride, to.from(i, j), kStep, kStep);
      } else {
        transpose_edge(from + j * stride + i, stride, to.from(i, j), rows - i, columns - j);
      }
    }
  }
}

// Calls `function` with a pointer to the first element.
template <class Function>
inline void with_elements(const Matrix& x, const Function& function) {
  with_type_of(x.element, [&]<class T>(T) { function(static_cast<const T*>(x.data)); });
}

void copy_quantized(const Matrix& from, Rows to);

void copy(Matrix from, Rows to) {
  if (from.quantized) return copy_quantized(from, to);
  with_elements(from, [&](const auto* first) { copy_elements(first, from, to); });
}
