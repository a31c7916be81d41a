// Attention and its gradient. A block of queries at a time keeps the scores in the cache, needs little
// memory, and skips what a causal mask hides. Heads are read where they lie, with no transposes.
#include <bit>
#include <cmath>
#include <vector>

#include "kernels/decoding.h"
#include "kernels/gemm.h"
#include "kernels/simd.h"

namespace torch_ort {
namespace {

constexpr int64_t kBlockRows = 96;

// PyTorch's CPU kernel takes keys in spans of this many. A query reaches to the end of its own span: the keys
// that the causal mask hides there have a weight of zero, through which a NaN or an infinity still spreads.
constexpr int64_t kSpan = 512;
constexpr int64_t kBlocksPerSpan = (kSpan + kBlockRows - 1) / kBlockRows;

bool is_finite(Matrix x) {
  constexpr uint32_t kExponent = 0x7f800000;
  uint32_t found = 0;
  for (int64_t row = 0; row < x.rows; ++row) {
    const float* values = x.floats() + row * x.row_stride;
    for (int64_t i = 0; i < x.columns; ++i)
      found |= (std::bit_cast<uint32_t>(values[i]) & kExponent) == kExponent;
  }
  return !found;
}

struct Attributes {
  explicit Attributes(Ort::ConstKernelInfo info)
      : is_causal(info.GetAttribute<int64_t>("causal")), orders(info.GetAttributes<int64_t>("orders")) {}

  Heads<const float> input(const Context& context, size_t index) const {
    Operand x = context.input(index);
    return {x.as(), x.shape, order_of(index)};
  }

  Dims order_of(size_t index) const { return Dims(orders).subspan(4 * index, 4); }

  bool is_causal;
  // The order of dims in memory, for each input that has heads.
  std::vector<int64_t> orders;
};

// The inputs of the kernels end with a mask, which broadcasts against the scores or is empty, and numbers, of
// which the first is the scale.
Operand mask_of(const Context& context) { return context.input(context.input_count() - 2); }
const float* numbers_of(const Context& context) { return context.input(context.input_count() - 1).as(); }

// Stored as [batch, length, heads, width].
Heads<float> heads_like(const Context& context, size_t output, Dims query, int64_t length) {
  const int64_t stored[] = {query[kBatch], length, query[kHead], query[kWidth]};
  constexpr int64_t kOrder[] = {kBatch, kPosition, kHead, kWidth};
  return {context.output(output, stored), stored, kOrder};
}

// Some neighbouring queries of one head, and the keys and values that any of them sees.
struct Block {
  int64_t item, head, first;
  Matrix queries, keys, values;

  Query query(int64_t row) const { return {item, head, first + row}; }
};

class Problem {
 public:
  Problem(const Context& context, const Attributes& attributes, Heads<const float> key,
          Heads<const float> value)
      : query_(attributes.input(context, 0)),
        key_(key),
        value_(value),
        mask_(mask_of(context)),
        scale_(*numbers_of(context)),
        is_causal_(attributes.is_causal) {}

  Dims shape() const { return query_.sizes; }
  int64_t head_count() const { return shape()[kBatch] * shape()[kHead]; }
  int64_t length() const { return shape()[kPosition]; }
  int64_t key_length() const { return key_.sizes[kPosition]; }
  int64_t blocks_per_head() const {
    return length() / kSpan * kBlocksPerSpan + (length() % kSpan + kBlockRows - 1) / kBlockRows;
  }
  int64_t block_scores() const { return std::min(kBlockRows, length()) * key_length(); }
  int64_t block_cost() const { return block_scores() * (8 + shape()[kWidth] / 4); }
  float scale() const { return scale_; }

  Block block(int64_t number) const {
    int64_t matrix = number / blocks_per_head(), place = number % blocks_per_head();
    int64_t item = matrix / shape()[kHead], head = matrix % shape()[kHead];
    int64_t first = place / kBlocksPerSpan * kSpan + place % kBlocksPerSpan * kBlockRows;
    int64_t rows = std::min({kBlockRows, length() - first, kSpan - first % kSpan});
    auto shared = [&](const Heads<const float>& x) {
      return x.rows(item, head / (shape()[kHead] / x.sizes[kHead]), 0, seen_by(first + rows - 1));
    };
    return {item, head, first, query_.rows(item, head, first, rows), shared(key_), shared(value_)};
  }

  // Gives a block all the keys that it reaches if that matters: if any of their values, or of `others`, is
  // not finite.
  void extend(Block& block, std::initializer_list<Matrix> others = {}) const {
    const int64_t reach = reached_by(block.first);
    if (block.keys.rows == reach) return;
    if (is_finite(skipped(block, block.values)) && std::ranges::all_of(others, is_finite)) return;
    block.keys.rows = block.values.rows = reach;
  }

  // The rows after a block's `keys` or `values` that it reaches.
  Matrix skipped(const Block& block, Matrix x) const {
    return {x.floats() + x.rows * x.row_stride, reached_by(block.first) - x.rows, x.columns, x.row_stride};
  }

  // PyTorch hides a key before it scales the scores, and only a positive scale leaves it hidden.
  bool reveals_hidden_keys(int64_t position) const {
    return scale_ <= 0 && seen_by(position) < reached_by(position);
  }

  // The place of a block's first query in the logsumexp.
  int64_t start(const Block& block) const {
    return (block.item * shape()[kHead] + block.head) * length() + block.first;
  }

  // Fills `scores`, and calls `finish(row, offset, seen)` on each row. Past `seen`, a row is zero.
  template <class Finish>
  Matrix score(const Block& block, float* scores, const Finish& finish) const {
    const RowLoops& loops = simd().rows;
    const int64_t columns = block.keys.rows;
    multiply(block.queries, block.keys.transposed(), {scores, columns});
    for (int64_t row = 0; row < block.queries.rows; ++row) {
      int64_t seen = seen_by(block.first + row), offset = row * columns;
      loops.scale_and_add(scores + offset, scale_, mask_row<float>(mask_, block.query(row)), seen);
      std::fill(scores + offset + seen, scores + offset + columns, 0);
      finish(row, offset, seen);
    }
    return {scores, block.queries.rows, columns, columns};
  }

 private:
  // How many keys, from the first, the query at `position` sees.
  int64_t seen_by(int64_t position) const {
    return is_causal_ ? std::min(position + 1, key_length()) : key_length();
  }

  int64_t reached_by(int64_t position) const { return seen_by(position / kSpan * kSpan + kSpan - 1); }

  Heads<const float> query_, key_, value_;
  Operand mask_;
  float scale_;
  bool is_causal_;
};

void write_product(Matrix a, Matrix b, const Heads<float>& to, const Block& block, int64_t first, bool add) {
  multiply(a, b, {to.row(block.item, block.head, first), to.strides[kPosition]}, add);
}

// The operands and the result of a forward kernel. Its inputs begin with query, key and value. Those two may
// be a cache's (torch_ort/targets/cpu/caches.py): then their length follows, or for each the positions and
// the rows that are about to be written.
struct Forward {
  Forward(const Context& context, const Attributes& attributes)
      : queries(attributes.input(context, 0)),
        keys(context.input(1), attributes.order_of(1)),
        values(context.input(2), attributes.order_of(2)),
        y(heads_like(context, 0, queries.sizes, queries.sizes[kPosition])) {
    const size_t extras = context.input_count() - 5;
    for (size_t i = 3; CachedHeads* x : {&keys, &values}) {
      if (extras == 1) x->shorten(*context.input(3).as<int64_t>());
      if (extras == 4) x->overlay(context.input(i), context.input(i + 1));
      i += 2;
    }
  }

  Problem in_blocks(const Context& context, const Attributes& attributes) {
    return {context, attributes, keys.as_floats(context), values.as_floats(context)};
  }

  Heads<const float> queries;
  CachedHeads keys, values;
  Heads<float> y;
};

// Its outputs are the result, and each query's logsumexp.
struct Attention : Attributes {
  using Attributes::Attributes;

  void compute(const Context& context) const {
    Forward forward(context, *this);
    const Dims shape = Dims(forward.queries.sizes).first(3);
    float* logsumexp = context.output(1, shape);
    const RowLoops& loops = simd().rows;
    if (!is_causal && has_few_queries(forward.queries, forward.keys)) {
      const Operand mask = mask_of(context);
      const float scale = *numbers_of(context);
      return decode(
          context, forward.queries, forward.keys, forward.values, forward.y,
          [&](Query query, float* x, int64_t n) {
            loops.scale_and_add(x, scale, mask_row<float>(mask, query), n);
            logsumexp[(query.item * shape[kHead] + query.head) * shape[kPosition] + query.position] =
                loops.safe_softmax(x, x, n);
          });
    }
    const Problem problem = forward.in_blocks(context, *this);
    const int64_t blocks = problem.head_count() * problem.blocks_per_head();
    context.parallel_for(blocks, problem.block_cost(), [&](int64_t begin, int64_t end) {
      std::vector<float> scores(problem.block_scores());
      for (int64_t number = begin; number < end; ++number) {
        Block block = problem.block(number);
        problem.extend(block);
        Matrix weights = problem.score(block, scores.data(), [&](int64_t row, int64_t at, int64_t seen) {
          if (problem.reveals_hidden_keys(block.first + row)) scores[at] = NAN;
          logsumexp[problem.start(block) + row] = loops.safe_softmax(&scores[at], &scores[at], seen);
        });
        write_product(weights, block.values, forward.y, block, block.first, false);
      }
    });
  }
};

// `softmax(q k^T * scale + mask) v`, step by step as separate ops give it. A mask of truth values puts the
// number after the scale in the place of a score.
struct PlainAttention : Attributes {
  explicit PlainAttention(Ort::ConstKernelInfo info)
      : Attributes(info), rounding(Element{info.GetAttribute<int64_t>("rounding")}) {}

  void compute(const Context& context) const {
    Forward forward(context, *this);
    const Operand mask = mask_of(context);
    const float scale = numbers_of(context)[0], filler = numbers_of(context)[1];
    const auto weigh = [&](Query query, float* x, int64_t n) {
      const Simd& loops = simd();
      loops.halves.round(rounding, x, n);
      loops.rows.scale_and_add(x, scale, nullptr, n);
      loops.halves.round(rounding, x, n);
      if (mask.type == ONNX_TENSOR_ELEMENT_DATA_TYPE_BOOL) {
        const uint8_t* hidden = mask_row<uint8_t>(mask, query);
        for (int64_t i = 0; i < n; ++i) x[i] = hidden[i] ? filler : x[i];
      } else if (const float* addends = mask_row<float>(mask, query)) {
        loops.rows.scale_and_add(x, 1, addends, n);
      }
      loops.halves.round(rounding, x, n);
      loops.rows.softmax(x, x, n);
      loops.halves.round(rounding, x, n);
    };
    if (has_few_queries(forward.queries, forward.keys))
      return decode(context, forward.queries, forward.keys, forward.values, forward.y, weigh);
    const Problem problem = forward.in_blocks(context, *this);
    const int64_t blocks = problem.head_count() * problem.blocks_per_head(), columns = problem.key_length();
    context.parallel_for(blocks, problem.block_cost(), [&](int64_t begin, int64_t end) {
      std::vector<float> scores(problem.block_scores());
      for (int64_t number = begin; number < end; ++number) {
        const Block block = problem.block(number);
        const int64_t rows = block.queries.rows;
        multiply(block.queries, block.keys.transposed(), {scores.data(), columns});
        for (int64_t row = 0; row < rows; ++row) weigh(block.query(row), &scores[row * columns], columns);
        write_product({scores.data(), rows, columns, columns}, block.values, forward.y, block, block.first,
                      false);
      }
    });
  }

  Element rounding;
};

// Query, key, value, the result's gradient, the result and the logsumexp -> the gradients of the first
// three; the last two with a share for each head of the query.
struct AttentionBackward : Attributes {
  using Attributes::Attributes;

  void compute(const Context& context) const {
    const Problem problem(context, *this, input(context, 1), input(context, 2));
    const Heads grad = input(context, 3), y = input(context, 4);
    const float* logsumexp = context.input(5).as();
    const Heads grad_query = heads_like(context, 0, problem.shape(), problem.length()),
                grad_key = heads_like(context, 1, problem.shape(), problem.key_length()),
                grad_value = heads_like(context, 2, problem.shape(), problem.key_length());
    const RowLoops& loops = simd().rows;
    const int64_t blocks = problem.blocks_per_head(), width = problem.shape()[kWidth];
    context.parallel_for(
        problem.head_count(), 2 * blocks * problem.block_cost(), [&](int64_t begin, int64_t end) {
          std::vector<float> scores(problem.block_scores()), slopes(scores.size());
          for (int64_t number = begin * blocks; number < end * blocks; ++number) {
            Block block = problem.block(number);
            const int64_t rows = block.queries.rows;
            const Matrix own_grad = grad.rows(block.item, block.head, block.first, rows),
                         own_y = y.rows(block.item, block.head, block.first, rows);
            problem.extend(block, {problem.skipped(block, block.keys), block.queries, own_grad, own_y});
            const int64_t columns = block.keys.rows;
            multiply(own_grad, block.values.transposed(), {slopes.data(), columns});
            Matrix weights = problem.score(block, scores.data(), [&](int64_t row, int64_t at, int64_t seen) {
              auto own = [&](const auto& x) { return x.row(block.item, block.head, block.first + row); };
              float expected = loops.gradient_sums(own(grad), own(y), 0, width).product;
              loops.attention_backward(&scores[at], &slopes[at], logsumexp[problem.start(block) + row],
                                       expected, problem.scale(), seen);
              for (int64_t i = at + seen; i < at + columns; ++i) slopes[i] = 0 * (slopes[i] - expected);
            });
            if (block.first == 0) {
              // The products below write only the rows of the keys that this block sees.
              for (const Heads<float>* sums : {&grad_key, &grad_value}) {
                for (int64_t position = columns; position < problem.key_length(); ++position)
                  std::fill_n(sums->row(block.item, block.head, position), width, 0);
              }
            }
            const Matrix grad_scores{slopes.data(), rows, columns, columns};
            write_product(grad_scores, block.keys, grad_query, block, block.first, false);
            write_product(grad_scores.transposed(), block.queries, grad_key, block, 0, block.first > 0);
            write_product(weights.transposed(), own_grad, grad_value, block, 0, block.first > 0);
          }
        });
  }
};

Registration<Attention> forward("Attention");
Registration<PlainAttention> plain("PlainAttention");
Registration<AttentionBackward> backward("AttentionBackward");

}  // namespace
}  // namespace torch_ort
