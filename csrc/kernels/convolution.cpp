// The gradients of a convolution: patches are unfolded in tiles that stay in cache, around ORT's matrix
// product.
#include "kernels/gemm.h"
#include "kernels/planes.h"
#include "runtime/library.h"

namespace torch_ort {
namespace {

// The matrices of a tile have about this many floats, and at least this many columns.
constexpr int64_t kTileFloats = 64 << 10, kNarrowestTile = 256;
// A task takes so many channels that its patches have about this many rows, if their planes are not too
// large.
constexpr int64_t kPatchRows = 320, kMostPaddedFloats = 4 << 20;
constexpr int64_t kTasksPerThread = 4;

int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }

struct Range {
  int64_t first, end;

  int64_t size() const { return end - first; }
  static Range part(int64_t count, int64_t part, int64_t parts) {
    return {count * part / parts, count * (part + 1) / parts};
  }
};

// Some channels of one group, in one of the parts of the batch.
struct Task {
  int64_t group, part;
  Range channels, samples;
};

// The columns of one matrix product: several whole samples, or some strips of one.
struct Tile {
  Range samples;
  std::span<const Strip> strips;

  Range windows() const { return {strips.front().first, strips.back().first + strips.back().count}; }
  int64_t width() const { return samples.size() * windows().size(); }
};

// The sizes of one convolution, and how its work is divided. Channels and filters are those of one group.
struct Plan {
  Plan(const Window& window, int64_t groups, Dims input, Dims weight, Dims output)
      : planes(window, input, weight, output),
        batch(input[0]),
        groups(groups),
        channels(weight[1]),
        filters(weight[0] / groups),
        taps(planes.taps.size()) {
    int64_t threads = thread_count(), wanted = threads > 1 ? threads * kTasksPerThread : 1;
    int64_t block = std::max<int64_t>(std::min(kPatchRows / taps, kMostPaddedFloats / planes.padded_size), 1);
    blocks = std::clamp(divide_up(threads, groups * batch), divide_up(channels, block), channels);
    parts = std::min(batch, divide_up(wanted, groups * blocks));
    tile_width = std::max(kNarrowestTile, kTileFloats / (divide_up(channels, blocks) * taps + filters));
  }

  template <class Work>
  void for_each_task(const Context& context, const Work& work) const {
    int64_t count = groups * blocks * parts;
    int64_t cost = batch * groups * channels * taps * planes.windows * (1 + filters / 8) / count;
    context.parallel_for(count, cost, [&](int64_t first, int64_t end) {
      Scratch scratch;
      for (int64_t i = first; i < end; ++i) {
        int64_t part = i % parts, block = i / parts % blocks;
        Task task{i / parts / blocks, part, Range::part(channels, block, blocks),
                  Range::part(batch, part, parts)};
        scratch.padded.assign(task.channels.size() * planes.padded_size, 0);
        work(task, scratch);
      }
    });
  }

  template <class Work>
  void for_each_tile(const Task& task, const Work& work) const {
    int64_t samples = std::max<int64_t>(tile_width / planes.windows, 1), strips = planes.strips.size();
    int64_t pieces = std::clamp<int64_t>(planes.windows / tile_width, 1, strips);
    for (int64_t first = task.samples.first; first < task.samples.end; first += samples) {
      for (int64_t piece = 0; piece < pieces; ++piece) {
        Range range = Range::part(strips, piece, pieces);
        work(Tile{{first, std::min(first + samples, task.samples.end)},
                  std::span(planes.strips).subspan(range.first, range.size())});
      }
    }
  }

  // Where a plane of the input, or of the output, begins.
  int64_t input_at(int64_t sample, int64_t group, int64_t channel) const {
    return ((sample * groups + group) * channels + channel) * planes.size;
  }
  int64_t output_at(int64_t sample, int64_t group, int64_t filter) const {
    return ((sample * groups + group) * filters + filter) * planes.windows;
  }
  // Where the taps of a task's first channel begin in the weight.
  int64_t weight_at(const Task& task, int64_t filter) const {
    return ((task.group * filters + filter) * channels + task.channels.first) * taps;
  }

  // The tile's columns of the output's gradient, a row for each filter.
  Matrix rows_of(const float* grad, const Task& task, const Tile& tile, std::vector<float>& copy) const {
    Range windows = tile.windows();
    if (tile.samples.size() == 1 && windows.size() == planes.windows) {
      return {grad + output_at(tile.samples.first, task.group, 0), filters, planes.windows};
    }
    float* to = grown(copy, filters * tile.width());
    for (int64_t filter = 0; filter < filters; ++filter) {
      for (int64_t sample = tile.samples.first; sample < tile.samples.end; ++sample) {
        to = std::copy_n(grad + output_at(sample, task.group, filter) + windows.first, windows.size(), to);
      }
    }
    return {copy.data(), filters, tile.width()};
  }

  static float* grown(std::vector<float>& memory, size_t size) {
    if (memory.size() < size) memory.resize(size);
    return memory.data();
  }

  struct Scratch {
    std::vector<float> padded, patches, rows, weights, product;
  };

  Planes planes;
  int64_t batch, groups, channels, filters, taps;
  int64_t blocks, parts, tile_width;
};

// The strides are those between rows.
void transpose(Matrix from, int64_t from_stride, float* to, int64_t to_stride) {
  constexpr int64_t kBand = 8;
  for (int64_t first = 0; first < from.rows; first += kBand) {
    for (int64_t column = 0; column < from.columns; ++column) {
      for (int64_t row = first; row < std::min(first + kBand, from.rows); ++row) {
        to[column * to_stride + row] = from.data[row * from_stride + column];
      }
    }
  }
}

// Takes the output's gradient, the weight and the shape of the input.
struct InputGradient : GroupedWindow {
  using GroupedWindow::GroupedWindow;

  void compute(const Context& context) const {
    Operand grad = context.input(0), weight = context.input(1);
    Dims shape(context.input(2).as<int64_t>(), grad.shape.size());
    Plan plan(window, groups, shape, weight.shape, grad.shape);
    float* result = context.output(0, shape);
    plan.for_each_task(context, [&](const Task& task, Plan::Scratch& scratch) {
      run(plan, task, scratch, grad.as(), weight.as(), result);
    });
  }

  static void run(const Plan& plan, const Task& task, Plan::Scratch& scratch, const float* grad,
                  const float* weight, float* result) {
    const Planes& planes = plan.planes;
    int64_t height = task.channels.size() * plan.taps;
    float* weights = Plan::grown(scratch.weights, height * plan.filters);
    transpose({weight + plan.weight_at(task, 0), plan.filters, height}, plan.channels * plan.taps, weights,
              plan.filters);
    plan.for_each_tile(task, [&](const Tile& tile) {
      float* patches = Plan::grown(scratch.patches, height * tile.width());
      multiply({weights, height, plan.filters}, plan.rows_of(grad, task, tile, scratch.rows), patches);
      for (int64_t c = 0; c < task.channels.size(); ++c) {
        float* padded = scratch.padded.data() + c * planes.padded_size;
        for (int64_t n = 0; n < tile.samples.size(); ++n) {
          planes.fold(patches + c * plan.taps * tile.width(), tile.width(), n * planes.windows, tile.strips,
                      padded);
          if (tile.windows().end < planes.windows) continue;
          planes.drain(padded,
                       result + plan.input_at(tile.samples.first + n, task.group, task.channels.first + c));
        }
      }
    });
  }
};

// Takes the output's gradient, the input and the shape of the weight.
struct WeightGradient : GroupedWindow {
  using GroupedWindow::GroupedWindow;

  void compute(const Context& context) const {
    Operand grad = context.input(0), x = context.input(1);
    Dims shape(context.input(2).as<int64_t>(), grad.shape.size());
    Plan plan(window, groups, x.shape, shape, grad.shape);
    // Each part of the batch has its own sums, so the result does not depend on which thread ran what.
    int64_t size = product(shape);
    float* result = context.output(0, shape);
    std::vector<float> others((plan.parts - 1) * size);
    plan.for_each_task(context, [&](const Task& task, Plan::Scratch& scratch) {
      float* sums = task.part ? others.data() + (task.part - 1) * size : result;
      run(plan, task, scratch, grad.as(), x.as(), sums);
    });
    for (size_t at = 0; at < others.size(); at += size) add(others.data() + at, size, result);
  }

  static void add(const float* terms, int64_t count, float* sums) {
    std::transform(sums, sums + count, terms, sums, std::plus());
  }

  // Gemm repacks its second operand, so that is the gradient, which is the smaller; the sums come out
  // transposed.
  static void run(const Plan& plan, const Task& task, Plan::Scratch& scratch, const float* grad,
                  const float* x, float* result) {
    const Planes& planes = plan.planes;
    int64_t height = task.channels.size() * plan.taps, size = height * plan.filters;
    scratch.weights.assign(size, 0);
    float *sums = scratch.weights.data(), *terms = Plan::grown(scratch.product, size);
    plan.for_each_tile(task, [&](const Tile& tile) {
      float* patches = Plan::grown(scratch.patches, height * tile.width());
      for (int64_t c = 0; c < task.channels.size(); ++c) {
        float* padded = scratch.padded.data() + c * planes.padded_size;
        for (int64_t n = 0; n < tile.samples.size(); ++n) {
          int64_t at = plan.input_at(tile.samples.first + n, task.group, task.channels.first + c);
          if (tile.windows().first == 0) planes.pad(x + at, padded);
          planes.unfold(padded, tile.strips, patches + c * plan.taps * tile.width(), tile.width(),
                        n * planes.windows);
        }
      }
      multiply_by_transpose({patches, height, tile.width()}, plan.rows_of(grad, task, tile, scratch.rows),
                            terms);
      add(terms, size, sums);
    });
    transpose({sums, height, plan.filters}, plan.filters, result + plan.weight_at(task, 0),
              plan.channels * plan.taps);
  }
};

Registration<InputGradient> input_gradient("ConvInputGradient");
Registration<WeightGradient> weight_gradient("ConvWeightGradient");

}  // namespace
}  // namespace torch_ort
