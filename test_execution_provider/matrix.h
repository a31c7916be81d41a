// The matrix product behind Gemm and MatMul.
#pragma once

#include <cstdint>

namespace test_ep {

// A strided view of a matrix.
struct Matrix {
  const float* data;
  int64_t rows, columns;
  int64_t row_stride, column_stride;

  static Matrix row_major(const float* data, int64_t rows, int64_t columns) {
    return {data, rows, columns, columns, 1};
  }
  Matrix transposed() const { return {data, columns, rows, column_stride, row_stride}; }
  float operator()(int64_t row, int64_t column) const {
    return data[row * row_stride + column * column_stride];
  }
};

// Writes alpha * a @ b to `out`, in row-major order.
void multiply(float alpha, const Matrix& a, const Matrix& b, float* out);

}  // namespace test_ep
