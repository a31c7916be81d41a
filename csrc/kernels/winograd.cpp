// 3x3 convolution by Winograd's F(4x4, 3x3): 36 products for each tile of 16 results, in place of 144.
// Tensors have their channels last, in multiples of a vector. See torch_ort/targets/cpu/winograd.py.
#include "kernels/gemm.h"
#include "kernels/planes.h"
#include "runtime/memory.h"

namespace torch_ort {
namespace {

using Floats = Strip::Floats;
constexpr int kLanes = Strip::kLanes;
// The sides of a tile of results, and of the patch that it reads.
constexpr int kTile = 4, kPatch = 6, kProducts = kPatch * kPatch;
// The polynomials are evaluated at 0, a, -a, b, -b and infinity, as the filters were.
constexpr float kA = 0.625f, kB = 1.5f, kA2 = kA * kA, kB2 = kB * kB;

inline std::array<Floats, kPatch> evaluate(const std::array<Floats, kPatch>& d) {
  Floats even_a = d[4] - kB2 * d[2], odd_a = kA * (d[3] - kB2 * d[1]);
  Floats even_b = d[4] - kA2 * d[2], odd_b = kB * (d[3] - kA2 * d[1]);
  return {even_a - kA2 * (d[2] - kB2 * d[0]), even_a + odd_a, even_a - odd_a, even_b + odd_b, even_b - odd_b,
          d[5] - kB2 * d[3] - kA * odd_a};
}

inline std::array<Floats, kTile> interpolate(const std::array<Floats, kPatch>& m) {
  Floats even_a = m[1] + m[2], odd_a = kA * (m[1] - m[2]), even_b = m[3] + m[4], odd_b = kB * (m[3] - m[4]);
  return {m[0] + even_a + even_b, odd_a + odd_b, kA2 * even_a + kB2 * even_b,
          kA2 * odd_a + kB2 * odd_b + m[5]};
}

// The place of a tile's first result.
struct Tile {
  int64_t image, row, column;
};

using Patch = std::array<std::array<const float*, kPatch>, kPatch>;
using Sums = std::array<std::array<Floats, kTile>, kTile>;

struct Convolution {
  const float *x, *weight, *scale, *shift, *residual, *zeros;
  float* result;
  int64_t height, width, channels, top, left, rows, columns, filters;
  bool relu;

  int64_t tiles_down() const { return (rows + kTile - 1) / kTile; }
  int64_t tiles_across() const { return (columns + kTile - 1) / kTile; }

  Tile tile(int64_t number) const {
    int64_t line = number / tiles_across();
    return {line / tiles_down(), line % tiles_down() * kTile, number % tiles_across() * kTile};
  }

  Patch patch(Tile tile) const {
    Patch pixels;
    for (int i = 0; i < kPatch; ++i) {
      for (int j = 0; j < kPatch; ++j) {
        int64_t row = tile.row + i - top, column = tile.column + j - left;
        bool inside = row >= 0 && row < height && column >= 0 && column < width;
        pixels[i][j] = inside ? x + ((tile.image * height + row) * width + column) * channels : zeros;
      }
    }
    return pixels;
  }
};

// Writes one row of each of the kProducts matrices, which lie `step` apart.
void transform_input(const Convolution& conv, Tile tile, float* to, int64_t step) {
  const Patch pixels = conv.patch(tile);
  for (int64_t channel = 0; channel < conv.channels; channel += kLanes) {
    std::array<Floats, kPatch> half[kPatch], line;
    for (int i = 0; i < kPatch; ++i) {
      for (int j = 0; j < kPatch; ++j) line[j] = Strip::load(pixels[i][j] + channel);
      line = evaluate(line);
      for (int j = 0; j < kPatch; ++j) half[j][i] = line[j];
    }
    for (int j = 0; j < kPatch; ++j) {
      line = evaluate(half[j]);
      for (int i = 0; i < kPatch; ++i) Strip::store(to + (i * kPatch + j) * step + channel, line[i]);
    }
  }
}

// The plain sums of a tile, for a vector of filters from `filter` on.
void convolve_directly(const Convolution& conv, Tile tile, int64_t filter, Sums& sums) {
  const Patch pixels = conv.patch(tile);
  sums = {};
  for (int64_t channel = 0; channel < conv.channels; ++channel) {
    for (int tap = 0; tap < 9; ++tap) {
      Floats weights = {};
      for (int lane = 0; lane < kLanes; ++lane)
        weights[lane] = conv.weight[((filter + lane) * conv.channels + channel) * 9 + tap];
      for (int i = 0; i < kTile; ++i)
        for (int j = 0; j < kTile; ++j) sums[i][j] += weights * pixels[i + tap / 3][j + tap % 3][channel];
    }
  }
}

inline bool are_finite(const Sums& sums) {
  Floats total = {};
  for (const auto& row : sums) total += (row[0] + row[1]) + (row[2] + row[3]);
  total -= total;
  return ((total[0] + total[4]) + (total[2] + total[6])) + ((total[1] + total[5]) + (total[3] + total[7])) ==
         0;
}

// Reads one row of each of the kProducts matrices, and finishes a tile of the result.
void transform_output(const Convolution& shared, Tile tile, const float* from, int64_t step) {
  const Convolution conv = shared;  // No store can alias a copy.
  const int64_t rows = conv.rows - tile.row, columns = conv.columns - tile.column;
  const int64_t corner = (tile.image * conv.rows + tile.row) * conv.columns + tile.column;
  for (int64_t filter = 0; filter < conv.filters; filter += kLanes) {
    std::array<Floats, kPatch> half[kTile], line;
    for (int j = 0; j < kPatch; ++j) {
      for (int i = 0; i < kPatch; ++i) line[i] = Strip::load(from + (i * kPatch + j) * step + filter);
      const auto column = interpolate(line);
      for (int i = 0; i < kTile; ++i) half[i][j] = column[i];
    }
    Sums sums;
    for (int i = 0; i < kTile; ++i) sums[i] = interpolate(half[i]);
    // The transforms spread a NaN or an infinity over the tile, and may overflow where plain sums do not.
    if (!are_finite(sums)) [[unlikely]]
      vectorized<convolve_directly>(shared, tile, filter, sums);
    const Floats scale = Strip::load(conv.scale + filter), shift = Strip::load(conv.shift + filter);
    for (int i = 0; i < kTile && i < rows; ++i) {
      for (int j = 0; j < kTile && j < columns; ++j) {
        const int64_t at = (corner + i * conv.columns + j) * conv.filters + filter;
        Floats y = sums[i][j] * scale + shift;
        if (conv.residual) y += Strip::load(conv.residual + at);
        if (conv.relu) y = y < 0 ? Floats{} : y;
        Strip::store(conv.result + at, y);
      }
    }
  }
}

// Takes the input, the filters, their transforms, a scale and a shift for each, and perhaps a tensor to add.
// It works on `block` tiles at a time.
struct Winograd {
  explicit Winograd(Ort::ConstKernelInfo info)
      : pads(info.GetAttributes<int64_t>("pads")),
        block(info.GetAttribute<int64_t>("block")),
        relu(info.GetAttribute<int64_t>("relu")) {}

  void compute(const Context& context) const {
    const Operand x = context.input(0), weight = context.input(1), transformed = context.input(2);
    const int64_t channels = x.shape[3], filters = weight.shape[0];
    const int64_t shape[] = {x.shape[0], x.shape[1] + pads[0] + pads[2] - 2,
                             x.shape[2] + pads[1] + pads[3] - 2, filters};
    const std::vector<float> zeros(channels);
    const Convolution conv{.x = x.as(),
                           .weight = weight.as(),
                           .scale = context.input(3).as(),
                           .shift = context.input(4).as(),
                           .residual = context.input_count() > 5 ? context.input(5).as() : nullptr,
                           .zeros = zeros.data(),
                           .result = context.output(0, shape),
                           .height = x.shape[1],
                           .width = x.shape[2],
                           .channels = channels,
                           .top = pads[0],
                           .left = pads[1],
                           .rows = shape[1],
                           .columns = shape[2],
                           .filters = filters,
                           .relu = relu};
    // Not an output: ORT keeps one that no node reads until the run ends.
    const Block memory =
        Memory::host().allocate(kProducts * (block + 2) * (channels + filters) * sizeof(float));
    auto* space = reinterpret_cast<float*>(memory.data());
    const int64_t tiles = shape[0] * conv.tiles_down() * conv.tiles_across();
    const int64_t blocks = (tiles + block - 1) / block;
    for (int64_t i = 0; i < blocks; ++i) {
      const int64_t first = tiles * i / blocks;
      run_block(context, conv, transformed.as(), first, tiles * (i + 1) / blocks - first, space);
    }
  }

  static void run_block(const Context& context, const Convolution& conv, const float* transformed,
                        int64_t first, int64_t count, float* space) {
    const int64_t channels = conv.channels, filters = conv.filters;
    // An odd number of cache lines apart, the matrices do not evict each other. This needs two spare rows.
    const int64_t step = ((count * (channels + filters) + 15) / 16 | 1) * 16;
    float* products = space + count * channels;
    context.parallel_for(count, 4 * kProducts * channels, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i)
        vectorized<transform_input>(conv, conv.tile(first + i), space + i * channels, step);
    });
    context.parallel_for(kProducts, count * channels * filters / 4, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        multiply({space + i * step, count, channels, channels},
                 {transformed + i * channels * filters, channels, filters, filters},
                 {products + i * step, filters});
      }
    });
    context.parallel_for(count, 4 * kProducts * filters, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i)
        vectorized<transform_output>(conv, conv.tile(first + i), products + i * filters, step);
    });
  }

  std::vector<int64_t> pads;
  int64_t block;
  bool relu;
};

Registration<Winograd> winograd("WinogradConv");

}  // namespace
}  // namespace torch_ort
