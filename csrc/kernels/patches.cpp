// Planes to columns of patches, and back.
#include "kernels/planes.h"

namespace torch_ort {
namespace {

// Takes the operand and the shape of the result. Patches are (..., *kernel, *windows), planes (..., *sizes).
template <bool kFolds>
class Patches {
 public:
  explicit Patches(Ort::ConstKernelInfo info) : window_(info) {}

  void compute(const Context& context) const {
    Operand x = context.input(0), sizes = context.input(1);
    Dims shape(sizes.as<int64_t>(), sizes.shape[0]);
    Dims images = kFolds ? shape : x.shape, patches = kFolds ? x.shape : shape;
    Planes planes(window_, images, patches.first(patches.size() - window_.dims), patches);
    float* result = context.output(0, shape);
    const int64_t block = planes.taps.size() * planes.windows;
    context.parallel_for(product(patches) / block, block, [&](int64_t first, int64_t end) {
      std::vector<float> padded(planes.padded_size);
      for (int64_t plane = first; plane < end; ++plane) {
        if constexpr (kFolds) {
          planes.fold(x.as() + plane * block, planes.windows, 0, planes.strips, padded.data());
          planes.drain(padded.data(), result + plane * planes.size);
        } else {
          planes.pad(x.as() + plane * planes.size, padded.data());
          planes.unfold(padded.data(), planes.strips, result + plane * block, planes.windows, 0);
        }
      }
    });
  }

 private:
  Window window_;
};

Registration<Patches<false>> unfold("UnfoldPatches");
Registration<Patches<true>> fold("FoldPatches");

}  // namespace
}  // namespace torch_ort
