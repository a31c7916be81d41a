// A batch of planes, as the matrix products of a convolution go through it.
#pragma once

#include "kernels/planes.h"
#include "kernels/scratch.h"
#include "runtime/limits.h"

namespace torch_ort {

// Calls `work(sample, windows, offset)` for each sample that has any of `some` windows of a batch.
template <class Work>
void for_each_sample(Range some, int64_t windows, const Work& work) {
  for (int64_t next = some.first; next < some.end;) {
    const int64_t first = next % windows, count = std::min(windows - first, some.end - next);
    work(next / windows, Range{first, first + count}, next - some.first);
    next += count;
  }
}

// Calls `work(samples, padded)` with the padded planes of as many samples at a time as the caches hold.
template <class Work>
void for_padded_samples(const Context& context, const Planes& planes, const Operand& x, const Work& work) {
  constexpr int64_t kFloats = 64 << 10, kFewestWindows = 768;
  const int64_t batch = x.shape[0], per_sample = x.shape[1], size = planes.padded_size;
  const int64_t each = std::max(kFloats / (per_sample * size), divide_up(kFewestWindows, planes.windows));
  const int64_t parts = divide_up(batch, each * thread_count());
  const int64_t unit = batch >= parts * thread_count() ? thread_count() : 1;
  Scratch scratch;
  float* padded = scratch.floats(std::min(batch, each * thread_count()) * per_sample * size);
  for (int64_t part = 0, cleared = 0; part < parts; ++part) {
    const Range samples = Range::part(batch, part, parts, unit);
    context.parallel_for(samples.size() * per_sample, 2 * size, [&](int64_t first, int64_t end) {
      for (int64_t i = first; i < end; ++i) {
        if (i >= cleared) std::fill_n(padded + i * size, size, 0.f);
        planes.pad(x.as() + (samples.first * per_sample + i) * planes.size, padded + i * size);
      }
    });
    cleared = std::max(cleared, samples.size() * per_sample);
    work(samples, padded);
  }
}

// Whether so many columns of a product leave few lanes of its vectors idle.
inline bool fills_vectors(int64_t columns) {
  return columns >= 12 &&
         3 * divide_up(columns, simd().products.lanes) * simd().products.lanes <= 4 * columns;
}

}  // namespace torch_ort
