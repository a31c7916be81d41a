// All steps of a recurrent layer, and their gradients (torch_ort/primitives/recurrence.py).
#include <array>
#include <stdexcept>
#include <vector>

#include "kernels/gemm.h"
#include "kernels/scratch.h"
#include "kernels/simd.h"
#include "runtime/limits.h"

namespace torch_ort {
namespace {

// Where the rows of each step begin.
class Steps {
 public:
  Steps(int64_t rows, int64_t batch, const Operand* batch_sizes) : starts_{0} {
    const int64_t count = batch_sizes ? batch_sizes->shape[0] : rows / batch;
    for (int64_t step = 0, most = batch; step < count; ++step) {
      const int64_t size = batch_sizes ? batch_sizes->as<int64_t>()[step] : batch;
      if (size <= 0 || size > most) throw std::invalid_argument("batch_sizes must be positive and not grow");
      starts_.push_back(starts_.back() + (most = size));
    }
    if (starts_.back() != rows) throw std::invalid_argument("batch_sizes must add up to the number of rows");
  }

  int64_t count() const { return std::ssize(starts_) - 1; }
  int64_t rows() const { return starts_.back(); }
  int64_t start(int64_t step) const { return starts_[step]; }
  int64_t size(int64_t step) const { return starts_[step + 1] - starts_[step]; }

  // Bounds that divide the sequences into `parts` with about as many rows each.
  std::vector<int64_t> divide(int64_t parts) const {
    std::vector<int64_t> bounds{0};
    for (int64_t sequence = 0, length = count(), taken = 0; sequence < size(0); ++sequence) {
      while (size(length - 1) <= sequence) --length;
      if (sequence > 0 && (2 * taken + length) * parts > 2 * rows() * std::ssize(bounds))
        bounds.push_back(sequence);
      taken += length;
    }
    bounds.push_back(size(0));
    return bounds;
  }

 private:
  std::vector<int64_t> starts_;
};

// Some sequences in one direction, which depend on no others.
struct Share {
  int64_t direction, begin, end;
  // Set if the work of each step is to be spread over the threads.
  const Context* context;

  // Calls `work(first row, count)` for each step that has any of the sequences.
  template <class Work>
  void for_each_step(const Steps& steps, bool is_reversed, const Work& work) const {
    for (int64_t i = 0; i < steps.count(); ++i) {
      const int64_t step = is_reversed ? steps.count() - 1 - i : i;
      if (steps.size(step) > begin) work(steps.start(step) + begin, std::min(end, steps.size(step)) - begin);
    }
  }

  template <class Work>
  void spread(int64_t count, int64_t cost, const Work& work) const {
    context ? context->parallel_for(count, cost, work) : work(0, count);
  }
};

// A weight, packed for the time of a run if enough rows will meet it.
class Factor {
 public:
  Factor(const Context& context, Matrix b, const Steps& steps) : b_(b) {
    if (steps.rows() <= kFewRows) return;
    packed_ = scratch_.floats(packed_size(b.rows, b.columns));
    context.parallel_for(panel_count(), b.rows * loops_.panel_width, [&](int64_t first, int64_t end) {
      loops_.pack(b.some_columns(columns_of({first, end})), panels(columns_of({first, end})));
    });
  }

  void multiply(const Share& share, const float* factors, int64_t rows, float* products, bool add) const {
    const Matrix a{factors, rows, b_.rows, b_.rows};
    const int64_t floats = b_.rows * loops_.panel_width, at_once = divide_up(kCachedFloats, floats);
    share.spread(panel_count(), floats * (rows + 4) / 8, [&](int64_t first, int64_t end) {
      for (; first < end; first += at_once) {
        const Range columns = columns_of({first, std::min(first + at_once, end)});
        const Rows result{products + columns.first, b_.columns};
        packed_ ? loops_.multiply(a, panels(columns), result, Terms::of(result, add))
                : torch_ort::multiply(a, b_.some_columns(columns), result, add);
      }
    });
  }

 private:
  static constexpr int64_t kFewRows = 8, kCachedFloats = 32 << 10;

  int64_t panel_count() const { return divide_up(b_.columns, loops_.panel_width); }
  Range columns_of(Range panels) const {
    return {panels.first * loops_.panel_width, std::min(panels.end * loops_.panel_width, b_.columns)};
  }
  Panels panels(Range columns) const { return {packed_ + columns.first * b_.rows, b_.rows, columns.size()}; }

  const ProductLoops& loops_ = simd().products;
  Matrix b_;
  Scratch scratch_;
  float* packed_ = nullptr;
};

// What both kernels know of a layer.
class Layer {
 protected:
  // The cost of a gate, as `parallel_for` counts it.
  static constexpr int64_t kGateCost = 8;
  // More floats than a thread's own cache holds.
  static constexpr int64_t kLargeWeight = 256 << 10, kEnoughSequences = 32;

  explicit Layer(Ort::ConstKernelInfo info)
      : cell_(Cell{info.GetAttribute<int64_t>("cell")}),
        directions_(info.GetAttribute<int64_t>("directions")),
        states_(cell_ == Cell::Lstm ? 2 : 1),
        saved_parts_(cell_ == Cell::Lstm || cell_ == Cell::Gru ? 5 : 1),
        is_packed_(info.GetAttribute<int64_t>("is_packed")) {}

  Steps steps_of(const Context& context, int64_t batch) const {
    const Operand last = context.input(context.input_count() - 1);
    return Steps(context.input(0).shape[0], batch, is_packed_ ? &last : nullptr);
  }

  // Outputs that begin as copies of inputs.
  std::array<float*, 2> copy_states(const Context& context, size_t input, size_t output) const {
    std::array<float*, 2> copies{};
    for (int64_t i = 0; i < states_; ++i) {
      const Operand state = context.input(input + i);
      std::copy_n(state.as(), product(state.shape), copies[i] = context.output(output + i, state.shape));
    }
    return copies;
  }

  // A thread with sequences of its own never waits for another, but reads the whole weight at each step. If
  // it has too few to pay for that, all threads work on each step.
  void for_each_share(const Context& context, const Steps& steps, int64_t weights,
                      const std::function<void(const Share&)>& work) const {
    const int64_t parts = (thread_count() + directions_ - 1) / directions_;
    const std::vector<int64_t> bounds = steps.divide(parts);
    const int64_t count = directions_ * (std::ssize(bounds) - 1);
    const bool leaves_threads_idle = count < thread_count() && weights >= kLargeWeight / 4;
    if (leaves_threads_idle || (weights > kLargeWeight && steps.size(0) < kEnoughSequences * parts)) {
      for (int64_t direction = 0; direction < directions_; ++direction)
        work({direction, 0, steps.size(0), &context});
      return;
    }
    context.parallel_for(
        count, directions_ * steps.rows() * weights / 8 / count, [&](int64_t begin, int64_t end) {
          for (int64_t i = begin; i < end; ++i)
            work({i % directions_, bounds[i / directions_], bounds[i / directions_ + 1], nullptr});
        });
  }

  const Cell cell_;
  const int64_t directions_, states_, saved_parts_;
  const bool is_packed_;
};

// Products with the input, weights, biases if any, first states, batch sizes if any -> output, last states,
// and for each direction the old hidden states and saved values if they are wanted.
class Recurrence : Layer {
 public:
  explicit Recurrence(Ort::ConstKernelInfo info)
      : Layer(info),
        has_biases_(info.GetAttribute<int64_t>("has_biases")),
        saves_(info.GetAttribute<int64_t>("saves")) {}

  void compute(const Context& context) const {
    const size_t first_state = (2 + has_biases_) * directions_;
    const Dims shape = context.input(first_state).shape;
    const int64_t batch = shape[1], n = shape[2], width = context.input(0).shape[1], kept = saved_parts_ * n;
    const Steps steps = steps_of(context, batch);
    float* y = context.output(0, std::array{steps.rows(), directions_ * n});
    const auto states = copy_states(context, first_state, 1);

    struct Direction {
      const float *from_input, *bias;
      Factor weight;
      float *old_hidden, *saved;
    };
    const std::vector<float> zeros(has_biases_ ? 0 : width);
    std::vector<Direction> directions;
    for (int64_t i = 0; i < directions_; ++i) {
      const Matrix weight{context.input(directions_ + i).as(), width, n, n};
      directions.push_back(
          {context.input(i).as(), has_biases_ ? context.input(2 * directions_ + i).as() : zeros.data(),
           Factor(context, weight.transposed(), steps),
           saves_ ? context.output(1 + states_ + 2 * i, std::array{steps.rows(), n}) : nullptr,
           saves_ ? context.output(2 + states_ + 2 * i, std::array{steps.rows(), kept}) : nullptr});
    }

    const auto apply_gates = simd().gates.forward;
    for_each_share(context, steps, width * n, [&](const Share& share) {
      const Direction& own = directions[share.direction];
      const int64_t offset = (share.direction * batch + share.begin) * n, most = share.end - share.begin;
      float *hidden = states[0] + offset, *cell = states[states_ - 1] + offset;
      std::vector<float> from_hidden(most * width), unsaved(saves_ ? 0 : most * kept);
      share.for_each_step(steps, share.direction == 1, [&](int64_t first, int64_t count) {
        own.weight.multiply(share, hidden, count, from_hidden.data(), false);
        share.spread(count, kGateCost * width, [&](int64_t begin, int64_t end) {
          for (int64_t i = begin, row = first + begin; i < end; ++i, ++row) {
            if (saves_) std::copy_n(hidden + i * n, n, own.old_hidden + row * n);
            apply_gates(cell_,
                        {own.from_input + row * width, &from_hidden[i * width], own.bias, hidden + i * n,
                         cell + i * n, saves_ ? own.saved + row * kept : &unsaved[begin * kept]},
                        n);
            std::copy_n(hidden + i * n, n, y + (row * directions_ + share.direction) * n);
          }
        });
      });
    });
  }

 private:
  const bool has_biases_, saves_;
};

// Saved values, weights, the gradients of the last states and of the output if any, batch sizes if any -> the
// gradients of the first states, and for each direction of the products.
class RecurrenceBackward : Layer {
 public:
  explicit RecurrenceBackward(Ort::ConstKernelInfo info)
      : Layer(info), has_grad_output_(info.GetAttribute<int64_t>("has_grad_output")) {}

  void compute(const Context& context) const {
    const size_t first_state = 2 * directions_;
    const Dims shape = context.input(first_state).shape;
    const int64_t batch = shape[1], n = shape[2], width = context.input(directions_).shape[0];
    const Steps steps = steps_of(context, batch);
    const auto grad_states = copy_states(context, first_state, 0);
    const std::vector<float> zeros(has_grad_output_ ? 0 : directions_ * n);
    const float* grad_y = has_grad_output_ ? context.input(first_state + states_).as() : zeros.data();
    const int64_t grad_y_stride = has_grad_output_ ? directions_ * n : 0;
    const bool is_gru = cell_ == Cell::Gru;

    struct Direction {
      const float* saved;
      Factor weight;
      float *grad_from_input, *grad_from_hidden;
    };
    std::vector<Direction> directions;
    for (int64_t i = 0, output = states_; i < directions_; ++i) {
      float* grad_from_input = context.output(output++, std::array{steps.rows(), width});
      directions.push_back(
          {context.input(i).as(), Factor(context, {context.input(directions_ + i).as(), width, n, n}, steps),
           grad_from_input,
           is_gru ? context.output(output++, std::array{steps.rows(), width}) : grad_from_input});
    }

    const auto apply_gates = simd().gates.backward;
    for_each_share(context, steps, width * n, [&](const Share& share) {
      const Direction& own = directions[share.direction];
      const int64_t offset = (share.direction * batch + share.begin) * n;
      float *grad_hidden = grad_states[0] + offset, *grad_cell = grad_states[states_ - 1] + offset;
      share.for_each_step(steps, share.direction == 0, [&](int64_t first, int64_t count) {
        share.spread(count, kGateCost * width / 2, [&](int64_t begin, int64_t end) {
          for (int64_t i = begin, row = first + begin; i < end; ++i, ++row) {
            apply_gates(
                cell_,
                {own.saved + row * saved_parts_ * n, grad_y + row * grad_y_stride + share.direction * n,
                 grad_hidden + i * n, grad_cell + i * n, own.grad_from_input + row * width,
                 own.grad_from_hidden + row * width},
                n);
          }
        });
        own.weight.multiply(share, own.grad_from_hidden + first * width, count, grad_hidden, is_gru);
      });
    });
  }

 private:
  const bool has_grad_output_;
};

Registration<Recurrence> recurrence("Recurrence");
Registration<RecurrenceBackward> recurrence_backward("RecurrenceBackward");

}  // namespace
}  // namespace torch_ort
