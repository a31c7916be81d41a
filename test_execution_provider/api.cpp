#include "api.h"

namespace test_ep {

void Api::check(OrtStatus* status) const {
  const Owned<OrtStatus> error(status, ort.ReleaseStatus);
  if (error) throw std::runtime_error(ort.GetErrorMessage(status));
}

Shape Api::shape(const OrtValue* tensor) const {
  OrtTensorTypeAndShapeInfo* info = nullptr;
  check(ort.GetTensorTypeAndShape(tensor, &info));
  const Owned<OrtTensorTypeAndShapeInfo> owner(info, ort.ReleaseTensorTypeAndShapeInfo);
  size_t rank = 0;
  check(ort.GetDimensionsCount(info, &rank));
  Shape sizes(rank);
  check(ort.GetDimensions(info, sizes.data(), rank));
  return sizes;
}

const OrtValue* Api::input(const OrtKernelContext* context, size_t index) const {
  size_t count = 0;
  check(ort.KernelContext_GetInputCount(context, &count));
  const OrtValue* value = nullptr;
  if (index < count) check(ort.KernelContext_GetInput(context, index, &value));
  return value;
}

OrtValue* Api::create_output(OrtKernelContext* context, const Shape& shape, size_t index) const {
  OrtValue* value = nullptr;
  check(ort.KernelContext_GetOutput(context, index, shape.data(), shape.size(), &value));
  return value;
}

}  // namespace test_ep
