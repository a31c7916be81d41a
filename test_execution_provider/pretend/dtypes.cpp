#include "dtypes.h"

#include <onnxruntime_float16.h>

#include <algorithm>

namespace test_ep::pretend {
namespace {

// ORT's conversions are protected members of its two formats.
template <template <class> class Format>
struct Half : Format<Half<Format>> {
  static uint16_t from_float(float value) { return Half::ToUint16Impl(value); }
  static float to_float(uint16_t bits) {
    Half half;
    half.val = bits;
    return half.ToFloatImpl();
  }
};
using Float16 = Half<onnxruntime_float16::Float16Impl>;
using BFloat16 = Half<onnxruntime_float16::BFloat16Impl>;

}  // namespace

bool Signature::has_halves() const {
  return std::ranges::any_of(inputs, is_half) || std::ranges::any_of(outputs, is_half);
}

Signature Signature::widened() const {
  Signature wide = *this;
  std::ranges::replace_if(wide.inputs, is_half, kFloat32);
  std::ranges::replace_if(wide.outputs, is_half, kFloat32);
  return wide;
}

Dtype dtype_of(Api api, const OrtTypeInfo* type) {
  const OrtTensorTypeAndShapeInfo* tensor = nullptr;
  if (type) api.check(api.ort.CastTypeInfoToTensorInfo(type, &tensor));
  Dtype dtype = kOmitted;
  if (tensor) api.check(api.ort.GetTensorElementType(tensor, &dtype));
  return dtype == ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING ? kOmitted : dtype;
}

Signature signature_of(Api api, const OrtKernelInfo* node) {
  const auto read = [&](auto get_count, auto get_name, auto get_type) {
    size_t count = 0;
    api.check(get_count(node, &count));
    std::vector<Dtype> dtypes(count, kOmitted);
    for (size_t i = 0; i < count; ++i) {
      size_t size = 0;
      api.check(get_name(node, i, nullptr, &size));
      if (size <= 1) continue;  // The name of an omitted tensor is only its terminator.
      OrtTypeInfo* type = nullptr;
      api.check(get_type(node, i, &type));
      const Owned<OrtTypeInfo> owner(type, api.ort.ReleaseTypeInfo);
      dtypes[i] = dtype_of(api, type);
    }
    return dtypes;
  };
  const OrtApi& ort = api.ort;
  return {
      read(ort.KernelInfo_GetInputCount, ort.KernelInfo_GetInputName, ort.KernelInfo_GetInputTypeInfo),
      read(ort.KernelInfo_GetOutputCount, ort.KernelInfo_GetOutputName, ort.KernelInfo_GetOutputTypeInfo)};
}

void widen(Dtype half, const uint16_t* from, std::span<float> to) {
  std::transform(from, from + to.size(), to.begin(),
                 half == kFloat16 ? Float16::to_float : BFloat16::to_float);
}

void narrow(Dtype half, std::span<const float> from, uint16_t* to) {
  std::ranges::transform(from, to, half == kFloat16 ? Float16::from_float : BFloat16::from_float);
}

void round_to_float16(std::span<float> values) {
  for (float& value : values) value = Float16::to_float(Float16::from_float(value));
}

}  // namespace test_ep::pretend
