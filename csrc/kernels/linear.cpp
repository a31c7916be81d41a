// `x w^T + addend` by ORT's own Gemm, which packs its second operand at each run. For a small batch it is
// faster to pack that, and transpose the result. Choosing here lets one graph serve every batch size.
#include <array>
#include <cstring>

#include "kernels/kernel.h"

namespace torch_ort {
namespace {

constexpr int64_t kFewestRows = 8, kLeastColumnsPerRow = 4;
constexpr int64_t kSide = 4;

Ort::Op make_gemm(const OrtKernelInfo* info, size_t inputs) {
  constexpr int64_t kYes = 1, kNo = 0;
  constexpr float kOne = 1;
  const Ort::OpAttr attributes[] = {{"transA", &kNo, 1, ORT_OP_ATTR_INT},
                                    {"transB", &kYes, 1, ORT_OP_ATTR_INT},
                                    {"alpha", &kOne, 1, ORT_OP_ATTR_FLOAT},
                                    {"beta", &kOne, 1, ORT_OP_ATTR_FLOAT}};
  const char* constraint = "T";
  const ONNXTensorElementDataType type = ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT;
  return Ort::Op::Create(info, "Gemm", "", 13, &constraint, &type, 1, attributes, 4, inputs, 1);
}

// Writes `height` rows, at most kSide, of `count` elements.
void transpose_strip(const float* from, int64_t from_stride, float* to, int64_t to_stride, int64_t height,
                     int64_t count) {
  using Four = float __attribute__((vector_size(kSide * sizeof(float))));
  int64_t i = 0;
  for (; height == kSide && i + kSide <= count; i += kSide) {
    Four x[kSide];
    for (int64_t k = 0; k < kSide; ++k) std::memcpy(&x[k], from + (i + k) * from_stride, sizeof(Four));
    // Interleaving the first half with the second, twice, transposes.
    for (int pass = 0; pass < 2; ++pass) {
      const Four a = x[0], b = x[1], c = x[2], d = x[3];
      x[0] = __builtin_shufflevector(a, c, 0, 4, 1, 5), x[1] = __builtin_shufflevector(a, c, 2, 6, 3, 7);
      x[2] = __builtin_shufflevector(b, d, 0, 4, 1, 5), x[3] = __builtin_shufflevector(b, d, 2, 6, 3, 7);
    }
    for (int64_t k = 0; k < kSide; ++k) std::memcpy(to + k * to_stride + i, &x[k], sizeof(Four));
  }
  for (; i < count; ++i) {
    for (int64_t k = 0; k < height; ++k) to[k * to_stride + i] = from[i * from_stride + k];
  }
}

class Gemm {
 public:
  explicit Gemm(Ort::ConstKernelInfo info)
      : has_addend_(info.GetInputCount() > 2),
        plain_(make_gemm(info, 2)),
        with_addend_(has_addend_ ? make_gemm(info, 3) : Ort::Op(nullptr)) {}

  void compute(const Context& context) const {
    const Ort::KernelContext ort(context.handle());
    const int64_t rows = context.input(0).shape[0], columns = context.input(1).shape[0];
    const std::array shape{rows, columns}, transposed{columns, rows};
    if (rows < kFewestRows || rows > columns / kLeastColumnsPerRow) {
      const OrtValue* inputs[] = {ort.GetInput(0), ort.GetInput(1),
                                  has_addend_ ? static_cast<const OrtValue*>(ort.GetInput(2)) : nullptr};
      OrtValue* y = ort.GetOutput(0, shape.data(), 2);
      (has_addend_ ? with_addend_ : plain_).Invoke(context.handle(), inputs, 2 + has_addend_, &y, 1);
      return;
    }
    const OrtValue* inputs[] = {ort.GetInput(1), ort.GetInput(0)};
    Ort::Allocator allocator(
        ort.GetAllocator(*static_cast<const OrtMemoryInfo*>(ort.GetInput(0).GetTensorMemoryInfo())));
    Ort::Value swapped = Ort::Value::CreateTensor<float>(allocator, transposed.data(), 2);
    OrtValue* result = swapped;
    plain_.Invoke(context.handle(), inputs, 2, &result, 1);
    transpose(context, swapped.GetTensorData<float>(), shape);
  }

 private:
  void transpose(const Context& context, const float* from, Dims shape) const {
    constexpr int64_t kTile = 64;
    const int64_t rows = shape[0], columns = shape[1];
    const Operand addend = has_addend_ ? context.input(2) : Operand{};
    const int64_t width = addend.shape.empty() ? 1 : addend.shape.back();
    const int64_t down = product(addend.shape) > width ? width : 0;
    float* y = context.output(0, shape);
    context.parallel_for((columns + kTile - 1) / kTile, 2 * kTile * rows, [&](int64_t begin, int64_t end) {
      for (int64_t first = begin * kTile; first < end * kTile; first += kTile) {
        const int64_t count = std::min(kTile, columns - first);
        for (int64_t top = 0; top < rows; top += kSide) {
          const int64_t height = std::min(kSide, rows - top);
          transpose_strip(from + first * rows + top, rows, y + top * columns + first, columns, height, count);
          for (int64_t row = top; row < top + height; ++row) {
            float* to = y + row * columns + first;
            const float* own = addend.as() + row * down;
            if (width > 1) {
              for (int64_t i = 0; i < count; ++i) to[i] += own[first + i];
            } else if (has_addend_) {
              std::for_each_n(to, count, [number = *own](float& x) { x += number; });
            }
          }
        }
      }
    });
  }

  bool has_addend_;
  // Invoking changes neither.
  mutable Ort::Op plain_, with_addend_;
};

Registration<Gemm> gemm("Gemm");

}  // namespace
}  // namespace torch_ort
