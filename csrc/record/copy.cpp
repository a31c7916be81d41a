#include "record/copy.h"

#include <ATen/EmptyTensor.h>
#include <ATen/ExpandUtils.h>
#include <ATen/MemoryOverlap.h>
#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/from_blob.h>
#include <torch/library.h>

#include <cstring>

#include "device/recovery.h"
#include "device/tensors.h"
#include "record/submit.h"
#include "record/tape.h"
#include "runtime/lock.h"
#include "runtime/mapped_files.h"
#include "runtime/types.h"

namespace torch_ort {
namespace {

constexpr size_t kWorthReleasing = 128 << 10;

// `tensor` on the CPU, given its whole storage in host memory.
at::Tensor view_in(const Block& block, const at::Tensor& tensor, size_t nbytes) {
  size_t end = at::detail::computeStorageNbytes(tensor.sizes(), tensor.strides(), tensor.itemsize(),
                                                tensor.storage_offset());
  TORCH_CHECK(end <= nbytes, "A tensor reaches past the end of its storage.");
  char* first = block.data() + tensor.storage_offset() * tensor.itemsize();
  at::Tensor view = host_view(first, tensor.sizes(), tensor.strides(), tensor.scalar_type());
  if (tensor.is_conj()) view._set_conj(true);
  if (tensor.is_neg()) view._set_neg(true);
  return view;
}

bool fits_in_graph(const at::Tensor& tensor) {
  return is_onnx_type(tensor.scalar_type()) && !tensor.is_conj() && !tensor.is_neg();
}

bool covers_storage(const at::Tensor& tensor) {
  return tensor.is_non_overlapping_and_dense() && tensor.nbytes() == tensor.storage().nbytes();
}

void record_copy(const at::Tensor& destination, const at::Tensor& source) {
  static auto op = c10::Dispatcher::singleton().findSchemaOrThrow("ort::copy_", "");
  torch::jit::Stack stack{destination, source};
  op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::PrivateUse1), &stack);
}

// Calls `use` with the values of a tensor on the device, as a CPU tensor.
template <class Use>
void read(at::Tensor tensor, const char* reason, const Use& use) {
  Lock lock;
  c10::DeviceIndex device = tensor.get_device();
  bool is_small_part = tensor.nbytes() < tensor.storage().nbytes() / 4;
  if (is_small_part && fits_in_graph(tensor) && !provider_of(device)->memory().is_host())
    tensor = tensor.clone();
  BufferPtr held = pointer_to(buffer_of(tensor.storage()));
  Buffer& buffer = *held;
  flush_for(buffer, Access::Read, reason);
  buffer.check_readable();
  const Block& block = buffer.contents();
  if (block.memory().is_host()) return use(view_in(block, tensor, buffer.nbytes));
  use(view_in(copy_to(Memory::host(), block, buffer.nbytes), tensor, buffer.nbytes));
}

void write(const at::Tensor& destination, const at::Tensor& source) {
  Lock lock;
  c10::DeviceIndex device = destination.get_device();
  note_upload(device, destination.nbytes());
  BufferPtr held = pointer_to(buffer_of(destination.storage()));
  Buffer& buffer = *held;
  bool is_queued = buffer.queue_count() > 0;
  bool is_whole = covers_storage(destination);
  if ((is_queued || (!is_whole && !buffer.contents().memory().is_host())) && fits_in_graph(destination)) {
    at::Tensor staged = at::empty_like(destination);
    write(staged, source);
    return record_copy(destination, staged);
  }
  if (is_queued) flush_for(buffer, Access::Write, "upload");
  if (Recorder* recorder = Recorder::active()) recorder->see_upload(buffer);
  const Block& block = buffer.contents();
  if (block.memory().is_host()) {
    copy_on_host(view_in(block, destination, buffer.nbytes), source);
  } else {
    Block staged =
        is_whole ? Memory::host().allocate(buffer.nbytes) : copy_to(Memory::host(), block, buffer.nbytes);
    copy_on_host(view_in(staged, destination, buffer.nbytes), source);
    copy_bytes(block, staged, buffer.nbytes);
  }
  if (is_whole && !source.storage().resizable() && source.nbytes() >= kWorthReleasing &&
      source.is_non_overlapping_and_dense())
    release_mapped_pages(source.const_data_ptr(), source.nbytes());
  buffer.mark_written(is_whole);
}

at::Tensor& copy_(at::Tensor& destination, const at::Tensor& source, bool) {
  TORCH_CHECK(!destination._is_zerotensor(),
              "ZeroTensors are immutable. Please materialize the tensor using `.clone()`.");
  if (source._is_zerotensor()) return destination.zero_();
  if (DryRun::active() || destination.is_same(source) || destination.is_meta()) return destination;
  TORCH_CHECK_NOT_IMPLEMENTED(!source.is_meta(), "Cannot copy out of meta tensor; no data!");
  if (destination.sizes() != source.sizes()) {
    auto sizes = at::infer_size_dimvector(destination.sizes(), source.sizes());
    TORCH_CHECK(destination.sizes().equals(sizes), "output with shape ", destination.sizes(),
                " doesn't match the broadcast shape ", at::IntArrayRef(sizes));
  }
  if (destination.numel() == 0) return destination;
  at::AutoDispatchBelowADInplaceOrView no_autograd;
  at::assert_no_internal_overlap(destination);
  at::assert_no_partial_overlap(destination, source);
  if (!source.is_privateuseone()) {
    abandoning_step_if_refused([&] { write(destination, source.cpu()); });
  } else if (!destination.is_privateuseone()) {
    read(source, "copy to the host", [&](const at::Tensor& values) { copy_on_host(destination, values); });
  } else if (destination.device() == source.device() && fits_in_graph(destination) && fits_in_graph(source)) {
    record_copy(destination, source);
  } else {
    // Not `source.cpu()`, which resolves a conjugate or negative view by this very copy.
    at::Tensor staged = at::empty(source.sizes(), source.options().device(at::kCPU));
    write(destination, copy_(staged, source, false));
  }
  return destination;
}

c10::Scalar item(const at::Tensor& tensor) {
  TORCH_CHECK(tensor.numel() > 0, "_local_scalar_dense: Empty tensor not supported");
  c10::Scalar value;
  at::AutoDispatchBelowADInplaceOrView no_autograd;
  read(tensor.dim() ? tensor.as_strided({}, {}) : tensor, "item",
       [&](const at::Tensor& values) { value = values.item(); });
  return value;
}

// The CPU fallback writes its results back with these two.
at::Tensor copy_from(const at::Tensor& source, const at::Tensor& destination, bool) {
  return copy_(const_cast<at::Tensor&>(destination), source, false);
}

at::Tensor copy_from_and_resize(const at::Tensor& source, const at::Tensor& destination) {
  if (destination.sizes() != source.sizes()) {
    destination.resize_(source.sizes());
    if (source.is_non_overlapping_and_dense()) destination.as_strided_(source.sizes(), source.strides());
  }
  return copy_from(source, destination, false);
}

}  // namespace

void copy_on_host(const at::Tensor& destination, const at::Tensor& source) {
  if (destination.is_cpu() && destination.dtype() == source.dtype() &&
      destination.sizes() == source.sizes() && destination.is_contiguous() && source.is_contiguous() &&
      fits_in_graph(destination) && fits_in_graph(source)) {
    std::memmove(destination.mutable_data_ptr(), source.const_data_ptr(), destination.nbytes());
  } else {
    at::AutoDispatchBelowADInplaceOrView no_autograd;
    destination.copy_(source);
  }
}

at::Tensor share(const at::Tensor& tensor) {
  Lock lock;
  Buffer& buffer = buffer_of(tensor.storage());
  auto* start = static_cast<char*>(tensor.storage().mutable_data());  // Runs the queue and fixes the address.
  bool is_host = !start || buffer.block.memory().is_host();
  TORCH_CHECK_WITH(BufferError, is_host || tensor.storage_offset() == 0,
                   "A view with a storage offset cannot be ",
                   "exported from a provider's own memory, whose pointers cannot be offset. Export a clone.");
  buffer.shared = true;
  if (!is_host) return tensor;
  auto keep_alive = [held = pointer_to(buffer)](void*) {};
  return at::from_blob(start + tensor.storage_offset() * tensor.itemsize(), tensor.sizes(), tensor.strides(),
                       keep_alive, at::TensorOptions(tensor.scalar_type()));
}

at::Tensor borrow(const at::Tensor& tensor) {
  Lock lock;
  void* data = tensor.mutable_data_ptr();
  Buffer* original = find_exposed(data);
  c10::Device device(kOrt, original ? original->device : current_device());
  at::Tensor borrowed = at::from_blob(
      data, tensor.sizes(), tensor.strides(), [tensor](void*) {}, tensor.options().device(device), device);
  buffer_of(borrowed.storage());
  return borrowed;
}

TORCH_LIBRARY_FRAGMENT(ort, m) { m.def("copy_(Tensor(a!) self, Tensor source) -> ()"); }

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  m.impl("copy_", copy_);
  m.impl("_copy_from", copy_from);
  m.impl("_copy_from_and_resize", copy_from_and_resize);
  m.impl("_local_scalar_dense", item);
}

}  // namespace torch_ort
