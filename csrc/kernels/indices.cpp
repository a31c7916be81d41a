// Kernels that check their indices. In ONNX a check takes six nodes, which a small model's step feels.
#include "kernels/kernel.h"

namespace torch_ort {
namespace {

void report(const Context& context, size_t output, bool failed) {
  constexpr int64_t kOne[] = {1};
  *context.output<int32_t>(output, kOne) = failed;
}

// Indices, and the size of their dim -> the indices, with 0 for any out of range, and whether one was.
struct CheckedIndex {
  explicit CheckedIndex(Ort::ConstKernelInfo info) : wrap(info.GetAttribute<int64_t>("wrap")) {}

  void compute(const Context& context) const {
    const Operand indices = context.input(0);
    const int64_t size = *context.input(1).as<int64_t>(), shift = wrap ? size : 0;
    auto* safe = context.output<int64_t>(0, indices.shape);
    bool failed = false;
    for (int64_t i = 0, count = product(indices.shape); i < count; ++i) {
      int64_t index = indices.as<int64_t>()[i];
      if (index < 0) index += shift;
      const bool inside = index >= 0 && index < size;
      safe[i] = inside ? index : 0;
      failed |= !inside;
    }
    report(context, 1, failed);
  }

  bool wrap;
};

// The first inputs of both losses are the targets, the one to ignore, and the weights of the classes or none.
// Calls `use(sample, place, weight)` for each target that counts, with the place of its score in a tensor of
// `shape`. Returns whether any is out of range.
template <class Use>
bool for_each_target(const Context& context, Dims shape, const Use& use) {
  const int64_t *targets = context.input(0).as<int64_t>(), ignored = *context.input(1).as<int64_t>();
  const Operand weights = context.input(2);
  const int64_t classes = shape[1], plane = product(shape.subspan(2));
  bool failed = false;
  for (int64_t item = 0, sample = 0; item < shape[0]; ++item) {
    for (int64_t pixel = 0; pixel < plane; ++pixel, ++sample) {
      const int64_t target = targets[sample];
      if (target == ignored) continue;
      if (target < 0 || target >= classes) {
        failed = true;
      } else {
        use(sample, (item * classes + target) * plane + pixel, weights.shape[0] ? weights.as()[target] : 1);
      }
    }
  }
  return failed;
}

// Those inputs, and the scores -> the loss, the total weight, and whether a target is out of range.
struct NllLoss {
  enum Reduction { kNone, kMean, kSum };

  explicit NllLoss(Ort::ConstKernelInfo info) : reduction(info.GetAttribute<int64_t>("reduction")) {}

  void compute(const Context& context) const {
    const Operand x = context.input(3);
    const Dims shape = reduction == kNone ? context.input(0).shape : Dims();
    float* loss = context.output(0, shape);
    std::fill_n(loss, product(shape), 0);
    double sum = 0, total_weight = 0;
    bool failed = for_each_target(context, x.shape, [&](int64_t sample, int64_t place, float weight) {
      const float own = -x.as()[place] * weight;
      if (reduction == kNone) {
        loss[sample] = own;
      } else {
        sum += own, total_weight += weight;
      }
    });
    if (reduction != kNone) *loss = reduction == kMean ? sum / total_weight : sum;
    *context.output(1, {}) = total_weight;
    report(context, 2, failed);
  }

  int64_t reduction;
};

// Those inputs, a gradient for each sample or one for all, and the scores' shape -> the scores' gradient, and
// whether a target is out of range.
struct NllLossBackward {
  explicit NllLossBackward(Ort::ConstKernelInfo) {}

  void compute(const Context& context) const {
    const Operand grad = context.input(3), sizes = context.input(4);
    const Dims shape(sizes.as<int64_t>(), sizes.shape[0]);
    float* result = context.output(0, shape);
    context.parallel_for(product(shape), 1,
                         [&](int64_t begin, int64_t end) { std::fill(result + begin, result + end, 0); });
    bool failed = for_each_target(context, shape, [&](int64_t sample, int64_t place, float weight) {
      result[place] = -grad.as()[grad.shape.empty() ? 0 : sample] * weight;
    });
    report(context, 1, failed);
  }
};

Registration<CheckedIndex> checked_index("CheckedIndex");
Registration<NllLoss> nll_loss("NllLoss");
Registration<NllLossBackward> nll_loss_backward("NllLossBackward");

}  // namespace
}  // namespace torch_ort
