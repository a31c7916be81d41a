// The dtypes of a node's tensors, and conversions between float32 and the 16-bit floats.
#pragma once

#include <span>
#include <vector>

#include "../api.h"

namespace test_ep::pretend {

using Dtype = ONNXTensorElementDataType;

inline constexpr Dtype kOmitted = ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED;
inline constexpr Dtype kFloat32 = ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT;
inline constexpr Dtype kFloat16 = ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16;
inline constexpr Dtype kBFloat16 = ONNX_TENSOR_ELEMENT_DATA_TYPE_BFLOAT16;

inline bool is_half(Dtype dtype) { return dtype == kFloat16 || dtype == kBFloat16; }

struct Signature {
  std::vector<Dtype> inputs, outputs;

  bool has_halves() const;
  // The same with float32 in place of each 16-bit float.
  Signature widened() const;
};

// `kOmitted` for anything but a tensor of numbers or booleans.
Dtype dtype_of(Api api, const OrtTypeInfo* type);

// The dtypes with which a kernel is created. ORT merges chains of casts after nodes are claimed, so they may
// not be those that the provider saw then.
Signature signature_of(Api api, const OrtKernelInfo* node);

void widen(Dtype half, const uint16_t* from, std::span<float> to);
void narrow(Dtype half, std::span<const float> from, uint16_t* to);
void round_to_float16(std::span<float> values);

}  // namespace test_ep::pretend
