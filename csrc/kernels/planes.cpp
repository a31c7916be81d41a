#include "kernels/planes.h"

namespace torch_ort {
namespace {

// Calls `visit(z, y, x)` for every `step`th column of each row.
template <class Visit>
void for_each_position(const Extent& extent, int64_t step, Visit visit) {
  for (int64_t z = 0; z < extent[0]; ++z) {
    for (int64_t y = 0; y < extent[1]; ++y) {
      for (int64_t x = 0; x < extent[2]; x += step) visit(z, y, x);
    }
  }
}

void unfold_taps(Dims taps, const float* padded, std::span<const Strip> some, float* patches, int64_t width,
                 int64_t shift) {
  for (int64_t tap : taps) {
    for (const Strip& strip : some) {
      strip.store(patches + (shift + strip.first), Strip::load(padded + tap + strip.padded), patches + width);
    }
    patches += width;
  }
}

void fold_taps(Dims taps, const float* patches, int64_t width, int64_t shift, std::span<const Strip> some,
               float* padded) {
  const float* end = patches + width * taps.size();
  for (int64_t tap : taps) {
    for (const Strip& strip : some) {
      strip.add(padded + tap + strip.padded, strip.load(patches + (shift + strip.first), end));
    }
    patches += width;
  }
}

}  // namespace

Extent extent_of(Dims numbers, size_t dims, int64_t fill) {
  Extent extent{fill, fill, fill};
  std::ranges::copy(numbers.last(dims), extent.end() - dims);
  return extent;
}

Window::Window(Ort::ConstKernelInfo info)
    : dims(info.GetAttributes<int64_t>("strides").size()),
      stride(extent_of(info.GetAttributes<int64_t>("strides"), dims)),
      padding(extent_of(Dims(info.GetAttributes<int64_t>("pads")).first(dims), dims, 0)),
      end_padding(extent_of(info.GetAttributes<int64_t>("pads"), dims, 0)),
      dilation(extent_of(info.GetAttributes<int64_t>("dilations"), dims)) {}

Planes::Planes(const Window& window, Dims input, Dims kernel_shape, Dims output)
    : window_(window), sizes_(extent_of(input, window.dims)), counts_(extent_of(output, window.dims)) {
  const Extent &stride = window.stride, &padding = window.padding, &dilation = window.dilation;
  Extent kernel = extent_of(kernel_shape, window.dims), reach;
  for (int d = 0; d < 3; ++d) {
    reach[d] =
        std::max((counts_[d] - 1) * stride[d] + (kernel[d] - 1) * dilation[d] + 1, padding[d] + sizes_[d]);
  }
  // A row has room for whole strips: loading what a store has just half overwritten is very slow.
  phase_width_ =
      std::max((reach[2] + stride[2] - 1) / stride[2], (counts_[2] + Strip::kLanes - 1) & -Strip::kLanes);
  padded_width_ = std::min(stride[2], reach[2]) * phase_width_;
  padded_height_ = reach[1];
  size = product(sizes_);
  windows = product(counts_);
  padded_size = reach[0] * padded_height_ * padded_width_ + 2 * Strip::kLanes;
  for (int64_t x = 0; x < std::min(stride[2], sizes_[2]); ++x) columns_.push_back(column(padding[2] + x));

  auto in_plane = [&](int64_t z, int64_t y, int64_t x) { return (z * sizes_[1] + y) * sizes_[2] + x; };
  for_each_position(kernel, 1, [&](int64_t z, int64_t y, int64_t x) {
    padded_taps.push_back(padded_place(z * dilation[0], y * dilation[1], x * dilation[2]));
    taps.push_back(in_plane(z * dilation[0], y * dilation[1], x * dilation[2]));
  });
  for_each_position(counts_, Strip::kLanes, [&](int64_t z, int64_t y, int64_t x) {
    strips.push_back(
        {padded_place(z * stride[0], y * stride[1], x * stride[2]),
         in_plane(z * stride[0] - padding[0], y * stride[1] - padding[1], x * stride[2] - padding[2]),
         (z * counts_[1] + y) * counts_[2] + x,
         static_cast<int32_t>(std::min<int64_t>(Strip::kLanes, counts_[2] - x))});
  });
}

// Calls `copy(element, padded_element)` on each element of the plane.
template <class Plane, class Padded, class Copy>
void Planes::copy_rows(Plane* plane, Padded* padded, Copy copy) const {
  const int64_t width = sizes_[2], stride = window_.stride[2];
  for (int64_t z = 0; z < sizes_[0]; ++z) {
    Padded* row = padded + ((z + window_.padding[0]) * padded_height_ + window_.padding[1]) * padded_width_;
    for (int64_t y = 0; y < sizes_[1]; ++y, plane += width, row += padded_width_) {
      // The common strides are constants, which the compiler can make vector loops of.
      if (stride == 1) {
        Padded* line = row + columns_[0];
#pragma GCC ivdep
        for (int64_t x = 0; x < width; ++x) copy(plane[x], line[x]);
      } else if (stride == 2 && width > 1) {
        Padded *even = row + columns_[0], *odd = row + columns_[1];
#pragma GCC ivdep
        for (int64_t x = 0; x < width / 2; ++x) copy(plane[2 * x], even[x]), copy(plane[2 * x + 1], odd[x]);
        if (width % 2) copy(plane[width - 1], even[width / 2]);
      } else {
        for (size_t phase = 0; phase < columns_.size(); ++phase) {
          Padded* line = row + columns_[phase];
          for (int64_t x = phase; x < width; x += stride) copy(plane[x], *line++);
        }
      }
    }
  }
}

void Planes::pad_rows(const Planes& planes, const float* plane, float* padded) {
  planes.copy_rows(plane, padded, [](const float& from, float& to) { to = from; });
}

void Planes::drain_rows(const Planes& planes, float* padded, float* plane) {
  planes.copy_rows(plane, padded, [](float& to, const float& from) { to = from; });
  std::fill_n(padded, planes.padded_size, 0.f);
}

void Planes::pad(const float* plane, float* padded) const { vectorized<pad_rows>(*this, plane, padded); }

void Planes::drain(float* padded, float* plane) const { vectorized<drain_rows>(*this, padded, plane); }

void Planes::unfold(const float* padded, std::span<const Strip> some, float* patches, int64_t width,
                    int64_t column) const {
  vectorized<unfold_taps>(padded_taps, padded, some, patches, width, column - some.front().first);
}

void Planes::fold(const float* patches, int64_t width, int64_t column, std::span<const Strip> some,
                  float* padded) const {
  vectorized<fold_taps>(padded_taps, patches, width, column - some.front().first, some, padded);
}

void Planes::append_places(Range windows, int64_t offset, std::vector<int64_t>& places) const {
  const size_t first = places.size();
  // Each stretch overwrites what the one before it wrote past its end.
  places.resize(first + windows.size() + Strip::kLanes);
  for_each_stretch(windows.first, windows.end, [&](int64_t window, int64_t place) {
    int64_t* to = &places[first + window - windows.first];
    std::iota(to, to + Strip::kLanes, offset + place);
  });
  places.resize(first + windows.size());
}

std::vector<int64_t> Planes::taps_of(int64_t channels, bool has_taps_first) const {
  const int64_t count = padded_taps.size();
  std::vector<int64_t> places(channels * count);
  for (int64_t channel = 0; channel < channels; ++channel) {
    for (int64_t tap = 0; tap < count; ++tap)
      places[has_taps_first ? tap * channels + channel : channel * count + tap] =
          channel * padded_size + padded_taps[tap];
  }
  return places;
}

int64_t Planes::first_tap(int64_t window) const {
  int64_t position = 0, step = 1;
  for (int d = 2; d >= 0; --d) {
    int64_t at = window % counts_[d] * window_.stride[d] - window_.padding[d];
    while (at < 0) at += window_.dilation[d];
    position += at * step;
    window /= counts_[d];
    step *= sizes_[d];
  }
  return position;
}

}  // namespace torch_ort
