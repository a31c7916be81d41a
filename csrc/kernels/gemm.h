// ORT's own matrix product, for kernels that share their work out among threads themselves.
#pragma once

#include <cstdint>

namespace torch_ort {

struct Matrix {
  const float* data;
  int64_t rows, columns;
};

// Writes `a b` to `result`. It runs on the calling thread alone, and any number of threads may call it.
void multiply(Matrix a, Matrix b, float* result);

// Likewise `a` times the transpose of `b`.
void multiply_by_transpose(Matrix a, Matrix b, float* result);

}  // namespace torch_ort
