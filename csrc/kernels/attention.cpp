// Attention over long sequences, and its gradient. A block of queries at a time keeps the scores in the
// cache, needs little memory, and skips what a causal mask hides.
#include <array>
#include <vector>

#include "kernels/gemm.h"
#include "kernels/rows.h"
#include "kernels/tasks.h"

namespace torch_ort {
namespace {

constexpr int64_t kBlockRows = 96;

// Some neighbouring queries of one head, and the keys and values that any of them sees.
struct Block {
  int64_t head;  // Counted through the whole batch.
  int64_t first;
  Matrix queries, keys, values;
};

// The first five inputs of both kernels: query, key and value as [batch, heads, length, width], a mask that
// broadcasts against the scores or is empty, and the scale.
class Heads {
 public:
  Heads(const Context& context, bool is_causal)
      : query_(context.input(0)),
        key_(context.input(1)),
        value_(context.input(2)),
        mask_(context.input(3)),
        scale_(*context.input(4).as()),
        is_causal_(is_causal) {}

  Dims shape() const { return query_.shape; }
  int64_t count() const { return shape()[0] * shape()[1]; }
  int64_t length() const { return shape()[2]; }
  int64_t width() const { return shape()[3]; }
  int64_t key_length() const { return key_.shape[2]; }
  int64_t blocks_per_head() const { return (length() + kBlockRows - 1) / kBlockRows; }
  int64_t block_cost() const { return kBlockRows * key_length() * (8 + width() / 4); }
  float scale() const { return scale_; }

  Block block(int64_t head, int64_t index) const {
    int64_t first = index * kBlockRows, rows = std::min(kBlockRows, length() - first);
    auto shared = [&](const Operand& x) {
      int64_t own = head / (shape()[1] / x.shape[1]);
      return Matrix{x.as() + own * key_length() * width(), seen_by(first + rows - 1), width()};
    };
    Matrix queries{query_.as() + (head * length() + first) * width(), rows, width()};
    return {head, first, queries, shared(key_), shared(value_)};
  }

  // How many keys, from the first, the query at `position` sees.
  int64_t seen_by(int64_t position) const {
    return is_causal_ ? std::min(position + 1, key_length()) : key_length();
  }

  // Fills `scores`, and calls `finish(row, offset, seen)` on each row. Past `seen`, a row is zero.
  template <class Finish>
  void score(const Block& block, float* scores, const Finish& finish) const {
    multiply_by_transpose(block.queries, block.keys, scores);
    for (int64_t row = 0, columns = block.keys.rows; row < block.queries.rows; ++row) {
      int64_t position = block.first + row, seen = seen_by(position), offset = row * columns;
      row_loops().scale_and_add(scores + offset, scale_, mask_row(block.head, position), seen);
      std::fill(scores + offset + seen, scores + offset + columns, 0);
      finish(block.head * length() + position, offset, seen);
    }
  }

 private:
  const float* mask_row(int64_t head, int64_t position) const {
    if (mask_.shape.size() != 4) return nullptr;
    std::array index{head / shape()[1], head % shape()[1], position};
    int64_t row = 0;
    for (size_t dim = 0; dim < 3; ++dim) row = row * mask_.shape[dim] + index[dim] % mask_.shape[dim];
    return mask_.as() + row * key_length();
  }

  Operand query_, key_, value_, mask_;
  float scale_;
  bool is_causal_;
};

// The inputs of Heads -> the result, and each query's logsumexp.
class Attention {
 public:
  explicit Attention(Ort::ConstKernelInfo info) : is_causal_(info.GetAttribute<int64_t>("causal")) {}

  void compute(const Context& context) const {
    Heads heads(context, is_causal_);
    float *y = context.output(0, heads.shape()), *logsumexp = context.output(1, heads.shape().first(3));
    int64_t blocks = heads.blocks_per_head();
    run_tasks(context, heads.count() * blocks, heads.block_cost(), [&](int64_t begin, int64_t end) {
      std::vector<float> weights(std::min(kBlockRows, heads.length()) * heads.key_length());
      for (int64_t task = begin; task < end; ++task) {
        Block block = heads.block(task / blocks, task % blocks);
        heads.score(block, weights.data(), [&](int64_t row, int64_t offset, int64_t seen) {
          logsumexp[row] = row_loops().safe_softmax(&weights[offset], &weights[offset], seen);
        });
        multiply({weights.data(), block.queries.rows, block.keys.rows}, block.values,
                 y + (block.head * heads.length() + block.first) * heads.width());
      }
    });
  }

 private:
  bool is_causal_;
};

// Adds the transpose of one matrix, times another, to the first columns of a third.
class TransposedProducts {
 public:
  TransposedProducts(int64_t width, int64_t length)
      : length_(length), transposed_(width * kBlockRows), product_(width * length) {}

  void add(Matrix a, Matrix b, float* sum) {
    for (int64_t i = 0; i < a.rows; ++i) {
      for (int64_t j = 0; j < a.columns; ++j) transposed_[j * a.rows + i] = a.data[i * a.columns + j];
    }
    multiply({transposed_.data(), a.columns, a.rows}, b, product_.data());
    for (int64_t j = 0; j < a.columns; ++j) {
      row_loops().scale_and_add(sum + j * length_, 1, &product_[j * b.columns], b.columns);
    }
  }

 private:
  int64_t length_;
  std::vector<float> transposed_, product_;
};

// The inputs of Heads, the result's gradient, the logsumexp, and each query's sum of the result times its
// gradient -> the gradients of query, key and value; the last two as [batch, heads of query, width, length].
class AttentionBackward {
 public:
  explicit AttentionBackward(Ort::ConstKernelInfo info) : is_causal_(info.GetAttribute<int64_t>("causal")) {}

  void compute(const Context& context) const {
    Heads heads(context, is_causal_);
    const float *grad = context.input(5).as(), *logsumexp = context.input(6).as(),
                *expected = context.input(7).as();
    int64_t width = heads.width(), share = width * heads.key_length(), blocks = heads.blocks_per_head();
    std::array shares{heads.shape()[0], heads.shape()[1], width, heads.key_length()};
    float* grad_query = context.output(0, heads.shape());
    float *grad_key = context.output(1, shares), *grad_value = context.output(2, shares);
    run_tasks(context, heads.count(), 2 * blocks * heads.block_cost(), [&](int64_t begin, int64_t end) {
      std::vector<float> weights(std::min(kBlockRows, heads.length()) * heads.key_length()),
          slopes(weights.size());
      TransposedProducts products(width, heads.key_length());
      for (float* sums : {grad_key, grad_value}) std::fill(sums + begin * share, sums + end * share, 0);
      for (int64_t task = begin * blocks; task < end * blocks; ++task) {
        Block block = heads.block(task / blocks, task % blocks);
        int64_t rows = block.queries.rows, columns = block.keys.rows;
        int64_t start = (block.head * heads.length() + block.first) * width;
        Matrix own_grad{grad + start, rows, width}, grad_scores{slopes.data(), rows, columns};
        multiply_by_transpose(own_grad, block.values, slopes.data());
        heads.score(block, weights.data(), [&](int64_t row, int64_t offset, int64_t seen) {
          float* own = &slopes[offset];
          row_loops().attention_backward(&weights[offset], own, logsumexp[row], expected[row], heads.scale(),
                                         seen);
          std::fill(own + seen, own + columns, 0);
        });
        multiply(grad_scores, block.keys, grad_query + start);
        products.add(block.queries, grad_scores, grad_key + block.head * share);
        products.add(own_grad, {weights.data(), rows, columns}, grad_value + block.head * share);
      }
    });
  }

 private:
  bool is_causal_;
};

Registration<Attention> forward("Attention");
Registration<AttentionBackward> backward("AttentionBackward");

}  // namespace
}  // namespace torch_ort
