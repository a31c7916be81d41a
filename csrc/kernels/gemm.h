// Matrix products that read their factors as they lie, so that a weight needs no second, packed form.
#pragma once

#include <c10/util/FunctionRef.h>

#include "kernels/kernel.h"
#include "kernels/matrix.h"

namespace torch_ort {

// A tensor of floats of 16 or 32 bits.
Matrix matrix_of(const Operand& x, int64_t rows, int64_t columns);

// Writes `a b` to `result`, or adds it. It runs on the calling thread alone.
void multiply(Matrix a, Matrix b, Rows result, bool add = false);
void multiply(Matrix a, Matrix b, Rows result, Terms terms);

// Whether `a` has so few rows that the columns of `b` are best read as they lie. If so, this writes `a b` on
// all threads. Each follows the same streams from one part of its share to the next.
bool streams_columns(const Matrix& a, const Matrix& b);
void stream_columns(const Context& context, Matrix a, const Matrix& b, Rows result);

// Fills `panels` with some rows and columns of a factor, and may write a vector past their end.
using Pack = c10::function_ref<void(Range rows, Range columns, Panels panels)>;

// Likewise for a second factor of `columns` columns that is no matrix in memory.
void multiply(Matrix a, int64_t columns, Pack pack, Rows result, Terms terms = {});
void multiply(Gathered a, int64_t columns, Pack pack, Rows result, Terms terms = {});
void multiply(Gathered a, Matrix b, Rows result, Terms terms = {});

// The floats of the panels of a matrix. To use one factor many times, see ProductLoops' `pack` and
// `multiply`.
int64_t packed_size(int64_t rows, int64_t columns);

// `count` products, each of `rows` by `depth` times `depth` by `columns`.
struct Products {
  int64_t count, rows, depth, columns;
  int64_t tallest_block = 768;
};

// Shares out their results among threads, in blocks that fit a cache.
void for_each_block(const Context& context, Products products,
                    c10::function_ref<void(int64_t product, Range rows, Range columns)> work);

}  // namespace torch_ort
