// The gradients of a convolution: patches are unfolded in tiles that stay in cache, around ORT's matrix
// product.
#include "kernels/gemm.h"
#include "kernels/planes.h"
#include "kernels/tasks.h"
#include "runtime/library.h"

namespace torch_ort {
namespace {

using Floats = Strip::Floats;

// The matrices of a tile have about this many floats, and at least this many columns.
constexpr int64_t kTileFloats = 64 << 10, kNarrowestTile = 256;
// A task takes so many channels that its patches have about this many rows, if their planes are not too
// large.
constexpr int64_t kPatchRows = 320, kMostPaddedFloats = 4 << 20;
constexpr int64_t kTasksPerThread = 4;
// With one channel and up to this many filters in a group, there are no matrices worth multiplying.
constexpr int64_t kMostDepthwiseFilters = 4;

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
        taps(planes.taps.size()),
        is_depthwise(channels == 1 && filters <= kMostDepthwiseFilters) {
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
    run_tasks(context, count, cost, [&](int64_t first, int64_t end) {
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
  bool is_depthwise;
  int64_t blocks, parts, tile_width;
};

// Copies each tap of the tile's strips to a row of `patches`, from `column` on.
TORCH_ORT_STRIP_LOOP void unfold(const Planes& planes, const float* padded, const Tile& tile, float* patches,
                                 int64_t column) {
  const int64_t width = tile.width(), shift = column - tile.windows().first;
  const std::span<const Strip> strips = tile.strips;
  for (int64_t tap : planes.padded_taps) {
    for (const Strip& strip : strips) {
      strip.store(patches + (shift + strip.first), Strip::load(padded + tap + strip.padded), patches + width);
    }
    patches += width;
  }
}

// The reverse, which adds.
TORCH_ORT_STRIP_LOOP void fold(const Planes& planes, float* padded, const Tile& tile, const float* patches,
                               int64_t column) {
  const int64_t width = tile.width(), shift = column - tile.windows().first;
  const std::span<const Strip> strips = tile.strips;
  for (int64_t tap : planes.padded_taps) {
    for (const Strip& strip : strips) {
      float* sums = padded + tap + strip.padded;
      Strip::store(sums, Strip::load(sums) + strip.masked(Strip::load(patches + (shift + strip.first))));
    }
    patches += width;
  }
}

// Adds to `sums` the product of one plane of the gradient with each tap.
TORCH_ORT_STRIP_LOOP void correlate(const Planes& planes, const float* padded, const float* grad,
                                    float* sums) {
  const std::span<const int64_t> taps = planes.padded_taps;
  const float* end = grad + planes.windows;
  // Taps go in threes, as one sum alone would wait for each addition.
  for (size_t first = 0; first < taps.size(); first += 3) {
    Floats totals[3] = {};
    const float* sources[3];
    for (size_t i = 0; i < 3; ++i) sources[i] = padded + taps[std::min(first + i, taps.size() - 1)];
    for (const Strip& strip : planes.strips) {
      Floats values = strip.load(grad + strip.first, end);
      for (size_t i = 0; i < 3; ++i)
        totals[i] += strip.masked(values * Strip::load(sources[i] + strip.padded));
    }
    for (size_t i = 0; i < 3 && first + i < taps.size(); ++i) {
      Floats t = totals[i];
      sums[first + i] += ((t[0] + t[4]) + (t[2] + t[6])) + ((t[1] + t[5]) + (t[3] + t[7]));
    }
  }
}

// Adds to `padded` one plane of the gradient times each of `weights`.
TORCH_ORT_STRIP_LOOP void scatter(const Planes& planes, float* padded, const float* grad,
                                  const float* weights) {
  const float* end = grad + planes.windows;
  for (int64_t tap : planes.padded_taps) {
    float weight = *weights++;
    for (const Strip& strip : planes.strips) {
      float* sums = padded + tap + strip.padded;
      Strip::store(sums, Strip::load(sums) + strip.masked(strip.load(grad + strip.first, end) * weight));
    }
  }
}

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

class Gradient {
 public:
  explicit Gradient(Ort::ConstKernelInfo info)
      : window_(info), groups_(info.GetAttribute<int64_t>("group")) {}

 protected:
  Window window_;
  int64_t groups_;
};

// Takes the output's gradient, the weight and the shape of the input.
struct InputGradient : Gradient {
  using Gradient::Gradient;

  void compute(const Context& context) const {
    Operand grad = context.input(0), weight = context.input(1);
    Dims shape(context.input(2).as<int64_t>(), grad.shape.size());
    Plan plan(window_, groups_, shape, weight.shape, grad.shape);
    float* result = context.output(0, shape);
    plan.for_each_task(context, [&](const Task& task, Plan::Scratch& scratch) {
      (plan.is_depthwise ? directly : by_tiles)(plan, task, scratch, grad.as(), weight.as(), result);
    });
  }

  static void finish(const Planes& planes, float* padded, float* plane) {
    planes.unpad(padded, plane);
    std::fill_n(padded, planes.padded_size, 0.f);
  }

  static void directly(const Plan& plan, const Task& task, Plan::Scratch& scratch, const float* grad,
                       const float* weight, float* result) {
    float* padded = scratch.padded.data();
    for (int64_t sample = task.samples.first; sample < task.samples.end; ++sample) {
      for (int64_t filter = 0; filter < plan.filters; ++filter) {
        scatter(plan.planes, padded, grad + plan.output_at(sample, task.group, filter),
                weight + plan.weight_at(task, filter));
      }
      finish(plan.planes, padded, result + plan.input_at(sample, task.group, 0));
    }
  }

  static void by_tiles(const Plan& plan, const Task& task, Plan::Scratch& scratch, const float* grad,
                       const float* weight, float* result) {
    const Planes& planes = plan.planes;
    int64_t height = task.channels.size() * plan.taps;
    float* weights = Plan::grown(scratch.weights, height * plan.filters);
    transpose({weight + plan.weight_at(task, 0), plan.filters, height}, plan.channels * plan.taps, weights,
              plan.filters);
    plan.for_each_tile(task, [&](const Tile& tile) {
      float* patches = Plan::grown(scratch.patches, height * tile.width() + Strip::kLanes);
      multiply({weights, height, plan.filters}, plan.rows_of(grad, task, tile, scratch.rows), patches);
      for (int64_t c = 0; c < task.channels.size(); ++c) {
        float* padded = scratch.padded.data() + c * planes.padded_size;
        for (int64_t n = 0; n < tile.samples.size(); ++n) {
          fold(planes, padded, tile, patches + c * plan.taps * tile.width(), n * planes.windows);
          if (tile.windows().end < planes.windows) continue;
          finish(planes, padded,
                 result + plan.input_at(tile.samples.first + n, task.group, task.channels.first + c));
        }
      }
    });
  }
};

// Takes the output's gradient, the input and the shape of the weight.
struct WeightGradient : Gradient {
  using Gradient::Gradient;

  void compute(const Context& context) const {
    Operand grad = context.input(0), x = context.input(1);
    Dims shape(context.input(2).as<int64_t>(), grad.shape.size());
    Plan plan(window_, groups_, x.shape, shape, grad.shape);
    // Each part of the batch has its own sums, so the result does not depend on which thread ran what.
    int64_t size = product(shape);
    float* result = context.output(0, shape);
    std::vector<float> others((plan.parts - 1) * size);
    plan.for_each_task(context, [&](const Task& task, Plan::Scratch& scratch) {
      float* sums = task.part ? others.data() + (task.part - 1) * size : result;
      (plan.is_depthwise ? directly : by_tiles)(plan, task, scratch, grad.as(), x.as(), sums);
    });
    for (size_t at = 0; at < others.size(); at += size) add(others.data() + at, size, result);
  }

  static void add(const float* terms, int64_t count, float* sums) {
    std::transform(sums, sums + count, terms, sums, std::plus());
  }

  static void directly(const Plan& plan, const Task& task, Plan::Scratch& scratch, const float* grad,
                       const float* x, float* result) {
    float* padded = scratch.padded.data();
    std::fill_n(result + plan.weight_at(task, 0), plan.filters * plan.taps, 0.f);
    for (int64_t sample = task.samples.first; sample < task.samples.end; ++sample) {
      plan.planes.pad(x + plan.input_at(sample, task.group, 0), padded);
      for (int64_t filter = 0; filter < plan.filters; ++filter) {
        correlate(plan.planes, padded, grad + plan.output_at(sample, task.group, filter),
                  result + plan.weight_at(task, filter));
      }
    }
  }

  // Gemm repacks its second operand, so that is the gradient, which is the smaller; the sums come out
  // transposed.
  static void by_tiles(const Plan& plan, const Task& task, Plan::Scratch& scratch, const float* grad,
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
          unfold(planes, padded, tile, patches + c * plan.taps * tile.width(), n * planes.windows);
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
