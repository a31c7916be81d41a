#include "device/tensors.h"

#include <ATen/EmptyTensor.h>
#include <ATen/InferSize.h>
#include <ATen/TensorUtils.h>
#include <ATen/native/Resize.h>
#include <ATen/native/ResizeCommon.h>
#include <ATen/ops/_reshape_alias_native.h>
#include <ATen/ops/as_strided_native.h>
#include <ATen/ops/is_set_to_native.h>
#include <ATen/ops/set_native.h>
#include <ATen/ops/unfold_native.h>
#include <ATen/ops/view_as_complex_native.h>
#include <ATen/ops/view_as_real_native.h>
#include <ATen/ops/view_native.h>
#include <c10/util/strides.h>
#include <torch/library.h>

#include "device/buffer.h"
#include "runtime/lock.h"

namespace torch_ort {
namespace {

using std::optional;

at::Tensor over(c10::Storage storage, c10::DispatchKey key, at::IntArrayRef sizes, at::IntArrayRef strides,
                c10::ScalarType dtype) {
  auto tensor = at::detail::make_tensor<c10::TensorImpl>(std::move(storage), c10::DispatchKeySet(key),
                                                         c10::scalarTypeToTypeMeta(dtype));
  tensor.unsafeGetTensorImpl()->set_sizes_and_strides(sizes, strides);
  return tensor;
}

at::Tensor empty_strided(at::IntArrayRef sizes, at::IntArrayRef strides, optional<c10::ScalarType> dtype,
                         optional<c10::Layout> layout, optional<c10::Device> device,
                         optional<bool> pin_memory) {
  TORCH_CHECK(c10::layout_or_default(layout) == c10::kStrided, "ort supports only strided tensors.");
  TORCH_CHECK(!c10::pinned_memory_or_default(pin_memory), "Only dense CPU tensors can be pinned");
  at::detail::check_size_nonnegative(sizes);
  return make_tensor(resolve(device ? device->index() : -1), sizes, strides, c10::dtype_or_default(dtype));
}

at::Tensor empty(at::IntArrayRef sizes, optional<c10::ScalarType> dtype, optional<c10::Layout> layout,
                 optional<c10::Device> device, optional<bool> pin_memory,
                 optional<c10::MemoryFormat> format) {
  at::detail::check_size_nonnegative(sizes);
  at::detail::computeStorageNbytesContiguous(sizes, 1);  // Throws before the strides can overflow.
  at::Tensor tensor = empty_strided(sizes, c10::contiguous_strides(sizes), dtype, layout, device, pin_memory);
  if (format) tensor.unsafeGetTensorImpl()->empty_tensor_restride(*format);
  return tensor;
}

// Grows the storage first, so that a tensor is left as it was if that fails.
void reserve(const at::Tensor& tensor, at::IntArrayRef sizes, at::IntArrayRef strides, int64_t offset) {
  size_t nbytes = at::detail::computeStorageNbytes(sizes, strides, tensor.itemsize(), offset);
  if (nbytes > tensor.storage().nbytes()) resize_storage(tensor.storage(), nbytes);
}

const at::Tensor& resize_(const at::Tensor& self, at::IntArrayRef sizes, optional<c10::MemoryFormat> format) {
  at::detail::check_size_nonnegative(sizes);
  TORCH_CHECK(format != c10::MemoryFormat::Preserve, "Unsupported memory format ", *format);
  if (self.sizes() != sizes) {
    at::detail::computeStorageNbytesContiguous(sizes, 1);
    reserve(self, sizes, c10::contiguous_strides(sizes), self.storage_offset());
    self.unsafeGetTensorImpl()->set_sizes_contiguous(sizes);
  }
  if (format) self.unsafeGetTensorImpl()->empty_tensor_restride(*format);
  return self;
}

at::Tensor& set_view(at::Tensor& self, c10::Storage storage, int64_t offset, at::IntArrayRef sizes,
                     at::IntArrayRef given_strides) {
  at::native::checkSetStorage(self, std::move(storage), offset, sizes, given_strides);
  auto strides = given_strides.data() ? at::DimVector(given_strides) : c10::contiguous_strides(sizes);
  reserve(self, sizes, strides, offset);
  self.unsafeGetTensorImpl()->set_sizes_and_strides(sizes, at::IntArrayRef(strides), offset);
  return self;
}

at::Tensor& set_empty(at::Tensor& self) {
  return set_view(self, make_storage(self.get_device(), 0), 0, {0}, {1});
}

bool is_plain(const at::Tensor& tensor) {
  return (tensor.is_cpu() || tensor.is_privateuseone()) && tensor.layout() == c10::kStrided &&
         !tensor.is_nested() && !tensor.is_quantized() && !tensor.unsafeGetTensorImpl()->is_python_dispatch();
}

// `old.data = replacement` asks this first. Without our answer, `Module.to` makes new parameters, and so
// unties shared ones.
bool can_take_data(const at::Tensor& old, const at::Tensor& replacement) {
  require_value(replacement);
  return old.key_set() == replacement.key_set() || (is_plain(old) && is_plain(replacement));
}

}  // namespace

void require_value(const at::Tensor& tensor) {
  if (!tensor.is_privateuseone() || !is_plain(tensor) || !tensor.has_storage()) return;
  Lock lock;
  BufferPtr buffer = pointer_to(buffer_of(tensor.storage()));
  if (!buffer->has_value && buffer->queue_count() > 0)
    flush_for(*buffer, Access::Read, "a tensor takes another's place");
  buffer->check_readable();
}

at::Tensor make_tensor(c10::DeviceIndex device, at::IntArrayRef sizes, at::IntArrayRef strides,
                       c10::ScalarType dtype) {
  size_t nbytes = at::detail::computeStorageNbytes(sizes, strides, c10::elementSize(dtype));
  return over(make_storage(device, nbytes), c10::DispatchKey::PrivateUse1, sizes, strides, dtype);
}

at::Tensor host_view(char* data, at::IntArrayRef sizes, at::IntArrayRef strides, c10::ScalarType dtype) {
  size_t nbytes = at::detail::computeStorageNbytes(sizes, strides, c10::elementSize(dtype));
  c10::Storage storage(c10::Storage::use_byte_size_t(), nbytes, c10::DataPtr(data, c10::kCPU));
  return over(std::move(storage), c10::DispatchKey::CPU, sizes, strides, dtype);
}

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  m.impl("empty.memory_format", empty);
  m.impl("empty_strided", empty_strided);
  m.impl("resize_", resize_);
  m.impl("set_", set_empty);
  m.impl("set_.source_Storage_storage_offset", set_view);
  // These touch only sizes and strides, so PyTorch's own serve any device.
  m.impl("set_.source_Storage", static_cast<at::Tensor& (*)(at::Tensor&, at::Storage)>(at::native::set_));
  m.impl("set_.source_Tensor", at::native::set_tensor_);
  m.impl("is_set_to", at::native::is_set_to);
  m.impl("as_strided", at::native::as_strided_tensorimpl);
  m.impl("view", at::native::view);
  m.impl("_reshape_alias", at::native::_reshape_alias);
  m.impl("unfold", at::native::unfold);
  m.impl("view_as_real", at::native::view_as_real);
  m.impl("view_as_complex", at::native::view_as_complex);
  m.impl("record_stream", [](at::Tensor&, c10::Stream) {});
  m.impl("_has_compatible_shallow_copy_type", can_take_data);
}

}  // namespace torch_ort
