// A convolution as the product of its filters with its patches. One factor is read in place and the other is
// packed for the time of the run, whichever is cheaper.
#include "kernels/batches.h"
#include "kernels/filtering.h"
#include "kernels/gemm.h"

namespace torch_ort {
namespace {

// So many windows pay for packing the filters.
constexpr int64_t kEnoughWindows = 128;

// Calls `work(columns, rows)` for each panel, with the columns of the product that it holds.
template <class Work>
void for_each_panel(Range columns, Panels panels, const Work& work) {
  const int64_t width = simd().products.panel_width;
  for (int64_t first = 0; first < panels.columns; first += width) {
    const int64_t count = std::min(width, panels.columns - first);
    work(Range{columns.first + first, columns.first + first + count},
         Rows{panels.data + first * panels.rows, packed_size(1, count)});
  }
}

// Up to a strip of windows: where they begin in the padded planes, and in a row of a panel.
struct Segment {
  int64_t from, to;
};

// What one segment writes past its end, a later one overwrites.
void unfold_panel(const float* padded, Dims taps, std::span<const Segment> segments, Rows panel) {
  for (int64_t tap : taps) {
    for (const Segment& segment : segments)
      Strip::store(panel.data + segment.to, Strip::load(padded + tap + segment.from));
    panel.data += panel.stride;
  }
}

class Convolution {
 public:
  Convolution(const Context& context, const FilteringAttributes& attributes)
      : context_(context),
        run_(context, attributes),
        has_taps_first_(attributes.has_taps_first),
        groups_(attributes.groups),
        channels_(run_.weight_shape[1]),
        filters_(run_.shape[1] / groups_),
        depth_(product(Dims(run_.weight_shape).subspan(1))),
        windows_(product(Dims(run_.shape).subspan(2))) {}

  void run() const {
    if (run_.window.is_pointwise(run_.weight_shape)) return run_pointwise();
    const Planes planes(run_.window, run_.x.shape, run_.weight_shape, run_.shape);
    const std::vector<int64_t> taps = planes.taps_of(channels_, has_taps_first_);
    const bool gathers =
        run_.shape[0] * windows_ >= kEnoughWindows && fills_vectors(filters_) && depth_ > filters_;
    for_padded_samples(context_, planes, run_.x, [&](Range samples, const float* padded) {
      gathers ? run_gathered(planes, taps, samples, padded) : run_unfolded(planes, taps, samples, padded);
    });
  }

 private:
  void run_pointwise() const {
    multiply_samples({0, run_.shape[0]}, [&](int64_t group, Range rows, Range columns, Panels panels) {
      for_each_panel(columns, panels, [&](Range some, Rows panel) {
        for_each_sample(some, windows_, [&](int64_t sample, Range windows, int64_t offset) {
          const float* planes = run_.x.as() + (sample * groups_ + group) * channels_ * windows_;
          const Matrix x{planes, channels_, windows_, windows_};
          simd().products.copy(x.some_rows(rows).some_columns(windows), panel.from(0, offset));
        });
      });
    });
  }

  void run_unfolded(const Planes& planes, Dims taps, Range samples, const float* padded) const {
    const int64_t per_group = channels_ * planes.padded_size;
    multiply_samples(samples, [&](int64_t group, Range rows, Range columns, Panels panels) {
      for_each_panel(columns, panels, [&](Range some, Rows panel) {
        Segment segments[kWidestPanel];
        size_t count = 0;
        for_each_sample(some, windows_, [&](int64_t sample, Range windows, int64_t offset) {
          planes.for_each_stretch(windows.first, windows.end, [&](int64_t window, int64_t place) {
            segments[count++] = {sample * groups_ * per_group + place, offset + window - windows.first};
          });
        });
        vectorized<unfold_panel>(padded + group * per_group, taps.subspan(rows.first, rows.size()),
                                 {segments, count}, panel);
      });
    });
  }

  // The patches are read in place, and the sums come out transposed.
  void run_gathered(const Planes& planes, Dims taps, Range samples, const float* padded) const {
    const Matrix weights = matrix_of(run_.weight, groups_ * filters_, depth_).transposed();
    const Products products{groups_, samples.size() * windows_, depth_, filters_};
    for_each_block(context_, products, [&](int64_t group, Range rows, Range own) {
      const Range filters{group * filters_ + own.first, group * filters_ + own.end};
      std::vector<int64_t> places;
      for_each_sample(rows, windows_, [&](int64_t sample, Range windows, int64_t) {
        planes.append_places(windows, (sample * groups_ + group) * channels_ * planes.padded_size, places);
      });
      Scratch scratch;
      const Rows sums{scratch.floats(rows.size() * own.size()), own.size()};
      multiply(Gathered{padded, places.data(), taps.data(), rows.size(), depth_},
               weights.some_columns(filters), sums);
      for_each_sample(rows, windows_, [&](int64_t sample, Range windows, int64_t offset) {
        const Rows result{run_.result + (samples.first + sample) * groups_ * filters_ * windows_, windows_};
        for (int64_t first = filters.first; first < filters.end; first += kWidestVector) {
          const int64_t count = std::min(kWidestVector, filters.end - first);
          simd().products.copy(
              {sums.from(offset, first - filters.first).data, count, windows.size(), 1, sums.stride},
              result.from(first, windows.first));
          for (int64_t filter = first; run_.has_finish && filter < first + count; ++filter) {
            const float* row = result.from(filter, windows.first).data;
            run_.finish(row, filter, row - run_.result, windows.size());
          }
        }
      });
    });
  }

  // The columns that `pack(group, rows, columns, panels)` is asked for are the windows of `samples`.
  template <class PackGroup>
  void multiply_samples(Range samples, const PackGroup& pack) const {
    const Matrix weights = matrix_of(run_.weight, groups_ * filters_, depth_);
    const Products products{groups_, filters_, depth_, samples.size() * windows_};
    for_each_block(context_, products, [&](int64_t group, Range own, Range columns) {
      const Range filters{group * filters_ + own.first, group * filters_ + own.end};
      Scratch scratch;
      const int64_t width = packed_size(1, columns.size());
      const Rows sums{scratch.floats(filters.size() * width), width};
      auto pack_block = [&](Range rows, Range some, Panels panels) {
        pack(group, rows, {columns.first + some.first, columns.first + some.end}, panels);
      };
      multiply(weights.some_rows(filters), columns.size(), pack_block, sums);
      for_each_sample(columns, windows_, [&](int64_t sample, Range windows, int64_t offset) {
        for (int64_t filter = filters.first; filter < filters.end; ++filter) {
          const int64_t plane = (samples.first + sample) * groups_ * filters_ + filter;
          run_.finish(sums.from(filter - filters.first, offset).data, filter,
                      plane * windows_ + windows.first, windows.size());
        }
      });
    });
  }

  const Context& context_;
  Filtering run_;
  bool has_taps_first_;
  // Channels and filters are those of one group.
  int64_t groups_, channels_, filters_, depth_, windows_;
};

struct Kernel : FilteringAttributes {
  using FilteringAttributes::FilteringAttributes;

  void compute(const Context& context) const { Convolution(context, *this).run(); }
};

Registration<Kernel> convolution("PlainConv");

}  // namespace
}  // namespace torch_ort
