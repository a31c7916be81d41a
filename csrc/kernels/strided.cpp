// Reads and writes views of any strides and dtype. In ONNX that takes an int64 index for each element.
#include "kernels/strided.h"

#include <c10/util/SmallVector.h>

#include "kernels/bits.h"

namespace torch_ort {
namespace {

using Sizes = c10::SmallVector<int64_t, 6>;

// Calls `use(element, position, count, stride)` for runs that cover the view: `count` elements from its
// `element`th, which lie `stride` apart from `position` on.
template <class Use>
void for_each_run(const Context& context, const Strided& view, const Use& use) {
  if (product(view.sizes) == 0) return;
  // Innermost first, with neighbours merged where one continues the other.
  Sizes sizes, strides;
  for (size_t dim = view.sizes.size(); dim-- > 0;) {
    if (view.sizes[dim] == 1) continue;
    if (!sizes.empty() && view.strides[dim] == sizes.back() * strides.back()) {
      sizes.back() *= view.sizes[dim];
    } else {
      sizes.push_back(view.sizes[dim]);
      strides.push_back(view.strides[dim]);
    }
  }
  if (sizes.empty()) sizes = {1}, strides = {1};
  context.parallel_for(product(view.sizes), strides[0] == 1 ? 1 : 2, [&](int64_t begin, int64_t end) {
    Sizes place;
    int64_t row = view.offset;
    for (int64_t rest = begin; int64_t size : sizes) place.push_back(rest % size), rest /= size;
    for (size_t dim = 1; dim < sizes.size(); ++dim) row += place[dim] * strides[dim];
    for (int64_t element = begin, inner = place[0]; element < end; inner = 0) {
      const int64_t count = std::min(end - element, sizes[0] - inner);
      use(element, row + inner * strides[0], count, strides[0]);
      element += count;
      for (size_t dim = 1; dim < sizes.size(); ++dim) {
        row += strides[dim];
        if (++place[dim] < sizes[dim]) break;
        row -= std::exchange(place[dim], 0) * strides[dim];
      }
    }
  });
}

template <class T>
void copy(T* __restrict to, int64_t to_stride, const T* from, int64_t from_stride, int64_t count) {
  if (to_stride == 1 && from_stride == 1) {
    std::copy_n(from, count, to);
  } else if (to_stride == 1 && from_stride == 0) {
    std::fill_n(to, count, *from);
  } else if (to_stride == 1 && from_stride == -1) {
    std::reverse_copy(from + 1 - count, from + 1, to);
  } else {
    for (int64_t i = 0; i < count; ++i) to[i * to_stride] = from[i * from_stride];
  }
}

// A tensor, and a view of it -> the view's elements.
struct ReadStrided {
  explicit ReadStrided(Ort::ConstKernelInfo) {}

  void compute(const Context& context) const {
    const Operand whole = context.input(0);
    const Strided view(context.input(1));
    view.require_within(whole);
    with_bits_of(whole.type, [&]<class T>(T) {
      T* result = context.output<T>(0, view.sizes);
      for_each_run(context, view, [&](int64_t element, int64_t position, int64_t count, int64_t stride) {
        copy(result + element, 1, whole.as<T>() + position, stride, count);
      });
    });
  }
};

// A tensor, then pairs of values and a view that does not overlap itself -> the tensor with each written in
// turn. A scalar stands for all the values of its view.
struct WriteStrided {
  explicit WriteStrided(Ort::ConstKernelInfo) {}

  void compute(const Context& context) const {
    const Operand whole = context.input(0);
    with_bits_of(whole.type, [&]<class T>(T) {
      T* result = context.output<T>(0, whole.shape);
      context.parallel_for(product(whole.shape), 1, [&](int64_t begin, int64_t end) {
        std::copy(whole.as<T>() + begin, whole.as<T>() + end, result + begin);
      });
      for (size_t i = 1; i < context.input_count(); i += 2) {
        const Operand values = context.input(i);
        const Strided view(context.input(i + 1));
        const int64_t step = values.shape.empty() ? 0 : 1;
        view.require_within(whole);
        for_each_run(context, view, [&](int64_t element, int64_t position, int64_t count, int64_t stride) {
          copy(result + position, stride, values.as<T>() + element * step, step, count);
        });
      }
    });
  }
};

Registration<ReadStrided> read_strided("ReadStrided");
Registration<WriteStrided> write_strided("WriteStrided");

}  // namespace
}  // namespace torch_ort
