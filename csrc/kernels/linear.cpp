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

// What a product is added to or multiplied by. Along a dim that it lacks, its stride is 0.
struct Partner {
  Partner() = default;
  explicit Partner(const Operand& x) : data(x.as()) {
    const int64_t width = x.shape.empty() ? 1 : x.shape.back();
    across = width > 1;
    down = product(x.shape) > width ? width : 0;
  }

  const float* data = nullptr;
  int64_t down = 0, across = 0;
};

template <class Operation>
void combine(const Partner& partner, Rows result, Range rows, Range columns) {
  for (int64_t row = rows.first; row < rows.end; ++row) {
    float* __restrict to = result.from(row, 0).data;
    const float* own = partner.data + row * partner.down;
    if (partner.across) {
      for (int64_t i = columns.first; i < columns.end; ++i) to[i] = Operation()(to[i], own[i]);
    } else {
      for (int64_t i = columns.first; i < columns.end; ++i) to[i] = Operation()(to[i], *own);
    }
  }
}

// The inputs after the factors: perhaps an addend, then an operand for each of the "steps". Those are pairs
// of the Element to round to first, and whether to multiply (torch_ort/targets/cpu/finishing.py).
class Finish {
 public:
  Finish(const Context& context, size_t first_input, Dims steps) : steps_(steps) {
    const size_t first_operand = context.input_count() - steps.size() / 2;
    if (first_operand > first_input) addend_ = Partner(context.input(first_input));
    for (size_t i = first_operand; i < context.input_count(); ++i) operands_.emplace_back(context.input(i));
  }

  // The addend, if a product can start from it.
  Terms terms() const { return addend_.across ? Terms{addend_.data, addend_.down} : Terms{}; }

  void apply(Rows result, Range rows, Range columns, bool has_terms) const {
    if (addend_.data && !(has_terms && addend_.across))
      vectorized<combine<std::plus<float>>>(addend_, result, rows, columns);
    for (size_t i = 0; i < operands_.size(); ++i) {
      const Element rounding{steps_[2 * i]};
      for (int64_t row = rows.first; rounding != Element::kFloat && row < rows.end; ++row)
        simd().halves.round(rounding, result.from(row, columns.first).data, columns.size());
      if (steps_[2 * i + 1]) {
        vectorized<combine<std::multiplies<float>>>(operands_[i], result, rows, columns);
      } else {
        vectorized<combine<std::plus<float>>>(operands_[i], result, rows, columns);
      }
    }
  }

 private:
  Dims steps_;
  Partner addend_;
  c10::SmallVector<Partner, 3> operands_;
};

// Whether `b^T a^T` moves less data, or fills the vectors better, for all that its result must be transposed.
bool is_better_transposed(const Matrix& a, const Matrix& b) {
  const int64_t rows = a.rows, depth = a.columns, columns = b.columns;
  if (2 * columns <= simd().products.lanes) return rows >= 4 * columns && depth >= 16;
  return b.row_stride == 1 && rows > 8 && rows * (2 * depth + columns) < columns * depth;
}

void compute_product(const Context& context, const Matrix& a, const Matrix& b, const Finish& finish) {
  const int64_t shape[] = {a.rows, b.columns};
  const Rows result{context.output(0, shape), b.columns};
  if (streams_columns(a, b)) {
    stream_columns(context, a, b, result);
    return finish.apply(result, {0, a.rows}, {0, b.columns}, /*has_terms=*/false);
  }
  if (!is_better_transposed(a, b)) {
    return for_each_block(
        context, {1, a.rows, a.columns, b.columns}, [&](int64_t, Range rows, Range columns) {
          multiply(a.some_rows(rows), b.some_columns(columns), result.from(rows.first, columns.first),
                   finish.terms().from(rows.first, columns.first));
          finish.apply(result, rows, columns, /*has_terms=*/true);
        });
  }
  for_each_block(context, {1, b.columns, a.columns, a.rows}, [&](int64_t, Range columns, Range rows) {
    Scratch scratch;
    const Rows block{scratch.floats(columns.size() * rows.size()), rows.size()};
    multiply(b.some_columns(columns).transposed(), a.some_rows(rows).transposed(), block);
    simd().products.copy({block.data, rows.size(), columns.size(), 1, block.stride},
                         result.from(rows.first, columns.first));
    finish.apply(result, rows, columns, /*has_terms=*/false);
  });
}

class Gemm {
 public:
  explicit Gemm(Ort::ConstKernelInfo info)
      : transposes_a_(info.GetAttribute<int64_t>("transA")),
        transposes_b_(info.GetAttribute<int64_t>("transB")),
        steps_(numbers_if_any(info, "steps")) {}

  void compute(const Context& context) const {
    compute_product(context, factor(context.input(0), transposes_a_), factor(context.input(1), transposes_b_),
                    Finish(context, 2, steps_));
  }

 private:
  bool transposes_a_, transposes_b_;
  std::vector<int64_t> steps_;
};

// Gemm, with three inputs for its second factor: rows of codes, and the scales and zeros of their groups,
// which may be empty. The codes have four bits if their rows have half as many bytes as `a` asks for.
class QuantizedGemm {
 public:
  explicit QuantizedGemm(Ort::ConstKernelInfo info)
      : rounding_(Element{info.GetAttribute<int64_t>("rounding")}), steps_(numbers_if_any(info, "steps")) {}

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
    compute_product(context, a, b, Finish(context, 4, steps_));
  }

 private:
  Element rounding_;
  std::vector<int64_t> steps_;
};

Registration<Gemm> gemm("Gemm");
Registration<QuantizedGemm> quantized_gemm("QuantizedGemm");

}  // namespace
}  // namespace torch_ort
