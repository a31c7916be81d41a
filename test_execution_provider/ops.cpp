#include "ops.h"

#include <algorithm>
#include <functional>
#include <stdexcept>

#include "matrix.h"

namespace test_ep {
namespace {

Shape unary_shape(const Operands& in) { return in.inputs[0].shape; }

void relu(const Operands& in, const Tensor& y) {
  // std::max returns its first argument when either is NaN.
  std::ranges::transform(in.inputs[0].values, y.values.begin(), [](float x) { return std::max(x, 0.0f); });
}

Shape binary_shape(const Operands& in) { return broadcast(in.inputs[0].shape, in.inputs[1].shape); }

template <typename Function>
void binary(const Operands& in, const Tensor& y) {
  const Tensor &a = in.inputs[0], &b = in.inputs[1];
  for_each_broadcast(y.shape, a.shape, b.shape, [&](int64_t i, int64_t i_a, int64_t i_b) {
    y.values[i] = Function{}(a.values[i_a], b.values[i_b]);
  });
}

[[noreturn]] void refuse_product(const Operands& in) {
  throw std::invalid_argument("Shapes " + to_string(in.inputs[0].shape) + " and " +
                              to_string(in.inputs[1].shape) + " cannot be multiplied.");
}

Matrix gemm_factor(const Tensor& tensor, bool transpose) {
  const Matrix matrix = Matrix::row_major(tensor.values.data(), tensor.shape[0], tensor.shape[1]);
  return transpose ? matrix.transposed() : matrix;
}

// Null when C is omitted, or beta is 0: then not even a NaN in C may reach the result.
const Tensor* gemm_bias(const Operands& in) {
  return in.inputs.size() > 2 && in.attributes.beta != 0 ? &in.inputs[2] : nullptr;
}

Shape gemm_shape(const Operands& in) {
  if (in.inputs[0].shape.size() != 2 || in.inputs[1].shape.size() != 2) refuse_product(in);
  const Matrix a = gemm_factor(in.inputs[0], in.attributes.trans_a);
  const Matrix b = gemm_factor(in.inputs[1], in.attributes.trans_b);
  if (a.columns != b.rows) refuse_product(in);
  const Shape shape{a.rows, b.columns};
  if (const Tensor* c = gemm_bias(in); c && broadcast(c->shape, shape) != shape) {
    throw std::invalid_argument("C of shape " + to_string(c->shape) + " does not broadcast to " +
                                to_string(shape) + ".");
  }
  return shape;
}

void gemm(const Operands& in, const Tensor& y) {
  multiply(in.attributes.alpha, gemm_factor(in.inputs[0], in.attributes.trans_a),
           gemm_factor(in.inputs[1], in.attributes.trans_b), y.values.data());
  if (const Tensor* c = gemm_bias(in)) {
    for_each_broadcast(y.shape, y.shape, c->shape,
                       [&, beta = in.attributes.beta](int64_t i, int64_t, int64_t i_c) {
                         y.values[i] += beta * c->values[i_c];
                       });
  }
}

// A factor of MatMul, as matrices of one size.
struct Stack {
  Shape batch;
  int64_t rows, columns;
  const float* data;

  Matrix operator[](int64_t i) const { return Matrix::row_major(data + i * rows * columns, rows, columns); }
};

// A vector counts as a row on the left and as a column on the right.
Stack matmul_factor(const Operands& in, size_t side) {
  Shape shape = in.inputs[side].shape;
  if (shape.empty()) refuse_product(in);
  if (shape.size() == 1) shape.insert(side == 0 ? shape.begin() : shape.end(), 1);
  return {Shape(shape.begin(), shape.end() - 2), shape[shape.size() - 2], shape.back(),
          in.inputs[side].values.data()};
}

Shape matmul_shape(const Operands& in) {
  const Stack a = matmul_factor(in, 0), b = matmul_factor(in, 1);
  if (a.columns != b.rows) refuse_product(in);
  Shape shape = broadcast(a.batch, b.batch);
  if (in.inputs[0].shape.size() > 1) shape.push_back(a.rows);
  if (in.inputs[1].shape.size() > 1) shape.push_back(b.columns);
  return shape;
}

void matmul(const Operands& in, const Tensor& y) {
  const Stack a = matmul_factor(in, 0), b = matmul_factor(in, 1);
  for_each_broadcast(broadcast(a.batch, b.batch), a.batch, b.batch, [&](int64_t i, int64_t i_a, int64_t i_b) {
    multiply(1, a[i_a], b[i_b], &y.values[i * a.rows * b.columns]);
  });
}

constinit Op ops[] = {
    {"Add", 7, 14, binary_shape, binary<std::plus<>>},
    {"Mul", 7, 14, binary_shape, binary<std::multiplies<>>},
    {"Relu", 6, 14, unary_shape, relu},
    {"Gemm", 7, 13, gemm_shape, gemm},
    {"MatMul", 1, 13, matmul_shape, matmul},
};

}  // namespace

std::span<const Op> all_ops() noexcept { return ops; }

const Op* find_op(std::string_view type) noexcept {
  const Op* found = std::ranges::find(ops, type, &Op::type);
  return found == std::end(ops) ? nullptr : found;
}

}  // namespace test_ep
