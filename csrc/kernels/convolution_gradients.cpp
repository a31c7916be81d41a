// The gradients of a convolution, as matrix products over tiles that stay in cache.
#include "kernels/gemm.h"
#include "kernels/input_gradient.h"

namespace torch_ort {
namespace {

// The matrices of a tile have about this many floats, and at least this many columns.
constexpr int64_t kTileFloats = 64 << 10, kNarrowestTile = 256;
// A task takes so many channels that its patches have about this many rows, if their planes are not too
// large.
constexpr int64_t kPatchRows = 320, kMostPaddedFloats = 4 << 20;
constexpr int64_t kTasksPerThread = 4;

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
    if (tile.samples.size() == 1) {
      const float* first = grad + output_at(tile.samples.first, task.group, 0) + windows.first;
      return {first, filters, windows.size(), planes.windows};
    }
    float* to = grown(copy, filters * tile.width());
    for (int64_t filter = 0; filter < filters; ++filter) {
      for (int64_t sample = tile.samples.first; sample < tile.samples.end; ++sample) {
        to = std::copy_n(grad + output_at(sample, task.group, filter) + windows.first, windows.size(), to);
      }
    }
    return {copy.data(), filters, tile.width(), tile.width()};
  }

  static float* grown(std::vector<float>& memory, size_t size) {
    if (memory.size() < size) memory.resize(size);
    return memory.data();
  }

  struct Scratch {
    // The padding in `padded` is zeros at all times.
    std::vector<float> padded, patches, rows, weights;
  };

  Planes planes;
  int64_t batch, groups, channels, filters, taps;
  int64_t blocks, parts, tile_width;
};

// Takes the output's gradient, the weight and the shape of the input.
struct InputGradient : GroupedWindow {
  using GroupedWindow::GroupedWindow;

  void compute(const Context& context) const {
    Operand grad = context.input(0), weight = context.input(1);
    Dims shape(context.input(2).as<int64_t>(), grad.shape.size());
    float* result = context.output(0, shape);
    if (gather_input_gradient(context, *this, grad, weight, shape, result)) return;
    Plan plan(window, groups, shape, weight.shape, grad.shape);
    plan.for_each_task(context, [&](const Task& task, Plan::Scratch& scratch) {
      run(plan, task, scratch, grad.as(), weight.as(), result);
    });
  }

  static void run(const Plan& plan, const Task& task, Plan::Scratch& scratch, const float* grad,
                  const float* weight, float* result) {
    const Planes& planes = plan.planes;
    int64_t height = task.channels.size() * plan.taps;
    Plan::grown(scratch.padded, task.channels.size() * planes.padded_size);
    float* weights = Plan::grown(scratch.weights, height * plan.filters);
    simd().products.copy(
        {weight + plan.weight_at(task, 0), height, plan.filters, 1, plan.channels * plan.taps},
        {weights, plan.filters});
    plan.for_each_tile(task, [&](const Tile& tile) {
      float* patches = Plan::grown(scratch.patches, height * tile.width());
      multiply({weights, height, plan.filters, plan.filters}, plan.rows_of(grad, task, tile, scratch.rows),
               {patches, tile.width()});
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

  // The patches are read in place, and the sums come out transposed.
  static void run(const Plan& plan, const Task& task, Plan::Scratch& scratch, const float* grad,
                  const float* x, float* result) {
    const Planes& planes = plan.planes;
    const std::vector<int64_t> taps = planes.taps_of(task.channels.size());
    const int64_t height = taps.size(), per_sample = task.channels.size() * planes.padded_size;
    float* sums = Plan::grown(scratch.weights, height * plan.filters);
    std::vector<int64_t> places;
    plan.for_each_tile(task, [&](const Tile& tile) {
      float* padded = Plan::grown(scratch.padded, tile.samples.size() * per_sample);
      const bool is_first = places.empty();
      places.clear();
      for (int64_t n = 0; n < tile.samples.size(); ++n) {
        planes.append_places(tile.windows(), n * per_sample, places);
        const float* plane = x + plan.input_at(tile.samples.first + n, task.group, task.channels.first);
        for (int64_t c = 0; c < task.channels.size() && tile.windows().first == 0; ++c)
          planes.pad(plane + c * planes.size, padded + n * per_sample + c * planes.padded_size);
      }
      multiply(Gathered{padded, taps.data(), places.data(), height, tile.width()},
               plan.rows_of(grad, task, tile, scratch.rows).transposed(), {sums, plan.filters},
               Terms::of({sums, plan.filters}, !is_first));
    });
    simd().products.copy({sums, plan.filters, height, 1, plan.filters},
                         {result + plan.weight_at(task, 0), plan.channels * plan.taps});
  }
};

Registration<InputGradient> input_gradient("ConvInputGradient");
Registration<WeightGradient> weight_gradient("ConvWeightGradient");

}  // namespace
}  // namespace torch_ort
