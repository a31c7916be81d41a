// Windows that slide over a plane of one to three dims, as convolution and pooling use them.
#pragma once

#include <array>
#include <cstring>
#include <vector>

#include "kernels/kernel.h"
#include "kernels/simd.h"

namespace torch_ort {

// Up to kLanes neighbouring windows of one row, which are computed as one vector. A wider one would be mostly
// empty on the small planes of a network's last layers.
struct Strip {
  static constexpr int kLanes = 8;
  using Floats = float __attribute__((vector_size(4 * kLanes)));
  using Ints = int32_t __attribute__((vector_size(4 * kLanes)));
  static constexpr Ints kLane = {0, 1, 2, 3, 4, 5, 6, 7};

  // Where the first window begins in the padded plane, and in the plane itself, which may be before its
  // start.
  int64_t padded, corner;
  // The number of the first window, and how many there are.
  int64_t first;
  int32_t count;

  static Floats load(const float* from) {
    Floats x;
    std::memcpy(&x, from, sizeof x);
    return x;
  }

  static void store(float* to, Floats x) { std::memcpy(to, &x, sizeof x); }

  // Zeroes the lanes that have no window.
  Floats masked(Floats x) const { return (Floats)((Ints)x & (kLane < count)); }

  void add(float* sums, Floats x) const { store(sums, load(sums) + masked(x)); }

  // These two touch what follows the strip's own elements, unless that lies at or beyond `end`.
  Floats load(const float* from, const float* end) const {
    if (end - from >= kLanes) return load(from);
    float lanes[kLanes] = {};
    for (int i = 0; i < kLanes - 1 && i < count; ++i) lanes[i] = from[i];
    return load(lanes);
  }

  template <class T, class Vector>
  void store(T* to, Vector x, const T* end) const {
    if (end - to >= kLanes) {
      std::memcpy(to, &x, sizeof x);
    } else {
      for (int i = 0; i < kLanes - 1 && i < count; ++i) to[i] = x[i];
    }
  }
};

// Depth, height and width.
using Extent = std::array<int64_t, 3>;

// The last `dims` of `numbers`, with `fill` before them.
Extent extent_of(Dims numbers, size_t dims, int64_t fill = 1);

// The attributes of ONNX's Conv.
struct Window {
  explicit Window(Ort::ConstKernelInfo info);

  bool is_pointwise(Dims weight) const {
    return product(weight.subspan(2)) == 1 && stride == Extent{1, 1, 1} && padding == Extent{} &&
           end_padding == Extent{};
  }

  size_t dims;
  Extent stride, padding, end_padding, dilation;
};

// The base of the kernels of a convolution.
struct GroupedWindow {
  explicit GroupedWindow(Ort::ConstKernelInfo info)
      : window(info), groups(info.GetAttribute<int64_t>("group")) {}

  Window window;
  int64_t groups;
};

// A plane is copied into a padded one whose columns are sorted by their remainder modulo the stride. There,
// one tap of a strip's windows is a plain vector, whatever the stride, padding and dilation.
class Planes {
 public:
  // The shapes of the tensors that end in the plane, the kernel and the grid of windows.
  Planes(const Window& window, Dims input, Dims kernel, Dims output);

  // The numbers of elements in a plane, in a padded plane, and of windows.
  int64_t size, padded_size, windows;
  std::vector<Strip> strips;
  // Where each tap lies from the beginning of its window, in the padded plane and in the plane itself.
  std::vector<int64_t> padded_taps, taps;

  // Leaves the padding as it is.
  void pad(const float* plane, float* padded) const;
  // The reverse, after which `padded` is all zeros.
  void drain(float* padded, float* plane) const;

  // Copies each tap of `some` consecutive strips to a row of `patches`, from `column` on. It may spoil later
  // columns.
  void unfold(const float* padded, std::span<const Strip> some, float* patches, int64_t width,
              int64_t column) const;
  // The reverse, which adds to `padded`.
  void fold(const float* patches, int64_t width, int64_t column, std::span<const Strip> some,
            float* padded) const;

  // Cuts the windows from `first` to `end` where strips begin, and calls `visit(window, place)` with the
  // first of each stretch and where it begins in the padded plane.
  template <class Visit>
  void for_each_stretch(int64_t first, int64_t end, const Visit& visit) const {
    const int64_t per_row = (counts_[2] + Strip::kLanes - 1) / Strip::kLanes;
    const Strip* strip = &strips[first / counts_[2] * per_row + first % counts_[2] / Strip::kLanes];
    for (; first < end; first = strip->first + strip->count, ++strip)
      visit(first, strip->padded + first - strip->first);
  }

  // Appends where each of some windows begins in a padded plane that lies at `offset`.
  void append_places(Range windows, int64_t offset, std::vector<int64_t>& places) const;
  // For each element of a filter of so many channels, where its factor lies from the beginning of a window.
  std::vector<int64_t> taps_of(int64_t channels, bool has_taps_first = false) const;
  int64_t padded_place(int64_t z, int64_t y, int64_t x) const {
    return (z * padded_height_ + y) * padded_width_ + column(x);
  }

  // The position in the plane of the first tap of a window that is not in the padding before it.
  int64_t first_tap(int64_t window) const;

 private:
  int64_t column(int64_t x) const { return x % window_.stride[2] * phase_width_ + x / window_.stride[2]; }

  template <class Plane, class Padded, class Copy>
  void copy_rows(Plane* plane, Padded* padded, Copy copy) const;
  static void pad_rows(const Planes& planes, const float* plane, float* padded);
  static void drain_rows(const Planes& planes, float* padded, float* plane);

  Window window_;
  Extent sizes_, counts_;
  int64_t padded_height_, padded_width_, phase_width_;
  // Where the plane's first columns lie in a padded row, one for each remainder.
  std::vector<int64_t> columns_;
};

}  // namespace torch_ort
