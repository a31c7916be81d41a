// PyTorch's dtypes as ONNX element types.
#pragma once

#include <c10/core/ScalarType.h>

#include "runtime/library.h"

namespace torch_ort {

// Undefined for the dtypes that graphs do not handle, such as complex and 8-bit floats.
constexpr ONNXTensorElementDataType element_type(c10::ScalarType dtype) {
  switch (dtype) {
      // clang-format off
    case c10::kFloat:    return ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT;
    case c10::kDouble:   return ONNX_TENSOR_ELEMENT_DATA_TYPE_DOUBLE;
    case c10::kHalf:     return ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16;
    case c10::kBFloat16: return ONNX_TENSOR_ELEMENT_DATA_TYPE_BFLOAT16;
    case c10::kBool:     return ONNX_TENSOR_ELEMENT_DATA_TYPE_BOOL;
    case c10::kChar:     return ONNX_TENSOR_ELEMENT_DATA_TYPE_INT8;
    case c10::kShort:    return ONNX_TENSOR_ELEMENT_DATA_TYPE_INT16;
    case c10::kInt:      return ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32;
    case c10::kLong:     return ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64;
    case c10::kByte:     return ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8;
    case c10::kUInt16:   return ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT16;
    case c10::kUInt32:   return ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT32;
    case c10::kUInt64:   return ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT64;
    default:             return ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED;
      // clang-format on
  }
}

constexpr bool is_onnx_type(c10::ScalarType dtype) {
  return element_type(dtype) != ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED;
}

inline c10::ScalarType scalar_type(ONNXTensorElementDataType type) {
  for (int code = 0; code < c10::NumScalarTypes; ++code) {
    auto dtype = static_cast<c10::ScalarType>(code);
    if (is_onnx_type(dtype) && element_type(dtype) == type) return dtype;
  }
  TORCH_CHECK_TYPE(false, "ONNX element type ", static_cast<int>(type), " has no PyTorch dtype.");
}

}  // namespace torch_ort
