// ONNX's Gemm, for factors of 16 bits and quantized ones too. How to multiply is chosen here, so one graph
// serves every batch size.
#include "kernels/gemm.h"
#include "kernels/scratch.h"
#include "kernels/simd.h"

namespace torch_ort {
namespace {

Matrix factor(const Operand& x, bool is_transposed) {
  const Matrix stored = matrix_of(x, x.shape[0], x.shape[1]);
  return is_transposed ? stored.transposed() : stored;
}

// What is added to a product. Along a dim that it lacks, its stride is 0.
struct Addend {
  Addend() = default;
  explicit Addend(const Operand& x) : data(x.as()) {
    const int64_t width = x.shape.empty() ? 1 : x.shape.back();
    across = width > 1;
    down = product(x.shape) > width ? width : 0;
  }

  const float* data = nullptr;
  int64_t down = 0, across = 0;
};

void add_to_block(const Addend& addend, Rows result, Range rows, Range columns) {
  for (int64_t row = rows.first; row < rows.end; ++row) {
    float* __restrict to = result.from(row, 0).data;
    const float* terms = addend.data + row * addend.down;
    if (addend.across) {
      for (int64_t i = columns.first; i < columns.end; ++i) to[i] += terms[i];
    } else {
      for (int64_t i = columns.first; i < columns.end; ++i) to[i] += *terms;
    }
  }
}

// Whether `b^T a^T` moves less data, or fills the vectors better, for all that its result must be transposed.
bool is_better_transposed(const Matrix& a, const Matrix& b) {
  const int64_t rows = a.rows, depth = a.columns, columns = b.columns;
  if (2 * columns <= simd().products.lanes) return rows >= 4 * columns && depth >= 16;
  return b.row_stride == 1 && rows > 8 && rows * (2 * depth + columns) < columns * depth;
}

void compute_product(const Context& context, const Matrix& a, const Matrix& b, const Addend& addend) {
  const int64_t shape[] = {a.rows, b.columns};
  const Rows result{context.output(0, shape), b.columns};
  auto finish = [&](Range rows, Range columns) {
    if (addend.data) vectorized<add_to_block>(addend, result, rows, columns);
  };
  if (!is_better_transposed(a, b)) {
    return for_each_block(
        context, {1, a.rows, a.columns, b.columns}, [&](int64_t, Range rows, Range columns) {
          const Terms terms = addend.across ? Terms{addend.data, addend.down} : Terms{};
          multiply(a.some_rows(rows), b.some_columns(columns), result.from(rows.first, columns.first),
                   terms.from(rows.first, columns.first));
          if (!addend.across) finish(rows, columns);
        });
  }
  for_each_block(context, {1, b.columns, a.columns, a.rows}, [&](int64_t, Range columns, Range rows) {
    Scratch scratch;
    const Rows block{scratch.floats(columns.size() * rows.size()), rows.size()};
    multiply(b.some_columns(columns).transposed(), a.some_rows(rows).transposed(), block);
    simd().products.copy({block.data, rows.size(), columns.size(), 1, block.stride},
                         result.from(rows.first, columns.first));
    finish(rows, columns);
  });
}

Addend addend_at(const Context& context, size_t index) {
  return context.input_count() > index ? Addend(context.input(index)) : Addend();
}

class Gemm {
 public:
  explicit Gemm(Ort::ConstKernelInfo info)
      : transposes_a_(info.GetAttribute<int64_t>("transA")),
        transposes_b_(info.GetAttribute<int64_t>("transB")) {}

  void compute(const Context& context) const {
    compute_product(context, factor(context.input(0), transposes_a_), factor(context.input(1), transposes_b_),
                    addend_at(context, 2));
  }

 private:
  bool transposes_a_, transposes_b_;
};

// Gemm, with three inputs for its second factor: rows of codes, and the scales and zeros of their groups,
// which may be empty. The codes have four bits if their rows have half as many bytes as `a` asks for.
class QuantizedGemm {
 public:
  explicit QuantizedGemm(Ort::ConstKernelInfo info)
      : rounding_(Element{info.GetAttribute<int64_t>("rounding")}) {}

  void compute(const Context& context) const {
    const Matrix a = factor(context.input(0), false);
    const Operand codes = context.input(1), scales = context.input(2), zeros = context.input(3);
    const bool has_scales = product(scales.shape) > 0;
    const Quantized weights{.codes = codes.as<int8_t>(),
                            .has_four_bits = codes.shape[1] != a.columns,
                            .row_length = a.columns,
                            .group = has_scales ? a.columns / scales.shape[1] : a.columns,
                            .scales = has_scales ? scales.as() : nullptr,
                            .zeros = product(zeros.shape) > 0 ? zeros.as<int8_t>() : nullptr,
                            .rounding = rounding_};
    const Matrix b{nullptr, a.columns, codes.shape[0], 1, a.columns, Element::kFloat, &weights};
    compute_product(context, a, b, addend_at(context, 4));
  }

 private:
  Element rounding_;
};

Registration<Gemm> gemm("Gemm");
Registration<QuantizedGemm> quantized_gemm("QuantizedGemm");

}  // namespace
}  // namespace torch_ort
