// PyTorch packs and pads by a slice for each distinct length, so that every batch would be a new sequence of
// ops. Here each is one `index_select`. Whatever is unusual or wrong is left to PyTorch.
#include "device/packed_sequences.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/_pack_padded_sequence_backward_native.h>
#include <ATen/ops/_pack_padded_sequence_native.h>
#include <ATen/ops/_pad_packed_sequence_native.h>
#include <ATen/ops/_unsafe_view.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/full.h>
#include <torch/library.h>

#include <numeric>

#include "device/eager.h"

namespace torch_ort {
namespace {

using at::Tensor;

c10::IntArrayRef numbers_in(const Tensor& vector) {
  return {vector.const_data_ptr<int64_t>(), static_cast<size_t>(vector.numel())};
}

Tensor host_vector(int64_t size) { return at::empty({size}, at::kLong); }

// Turns lengths into batch sizes, and those into lengths: for each i, how many of `counts` exceed it.
Tensor counts_above(c10::IntArrayRef counts) {
  Tensor result = host_vector(counts[0]);
  int64_t* above = result.mutable_data_ptr<int64_t>();
  for (size_t i = 0; i < counts.size(); ++i)
    std::fill(above + (i + 1 < counts.size() ? counts[i + 1] : 0), above + counts[i], i + 1);
  return result;
}

// The rows of `data` as (steps, batch, ...), with `padding` where a sequence has ended.
Tensor padded(const Tensor& data, c10::IntArrayRef batch_sizes, int64_t steps, const c10::Scalar& padding) {
  const int64_t batch = batch_sizes[0];
  Tensor index = host_vector(steps * batch);
  int64_t* rows = index.mutable_data_ptr<int64_t>();
  std::fill_n(rows, steps * batch, data.size(0));
  for (int64_t first = 0; int64_t size : batch_sizes) {
    std::iota(rows, rows + size, first);
    rows += batch, first += size;
  }
  at::DimVector shape(data.sizes());
  shape[0] = 1;
  const Tensor source = at::cat({data, at::full(shape, padding, data.options())});
  shape[0] = batch;
  shape.insert(shape.begin(), steps);
  return at::_unsafe_view(source.index_select(0, index.to(data.device())), shape);
}

bool is_packed(const Tensor& data, const Tensor& batch_sizes) {
  return is_eager(data) && data.dim() > 0 && data.numel() > 0 && packed_rows(batch_sizes) == data.size(0);
}

std::tuple<Tensor, Tensor> pack_sequences(const Tensor& x, const Tensor& lengths, bool batch_first) {
  const int64_t total = packed_rows(lengths);
  if (!is_eager(x) || x.dim() < 2 || x.numel() == 0 || total < 0 || lengths.numel() != x.size(!batch_first) ||
      numbers_in(lengths)[0] > x.size(batch_first)) {
    return at::native::_pack_padded_sequence(x, lengths, batch_first);
  }
  Tensor batch_sizes = counts_above(numbers_in(lengths)), index = host_vector(total);
  const int64_t per_step = batch_first ? 1 : x.size(1), per_sequence = batch_first ? x.size(1) : 1;
  int64_t* row = index.mutable_data_ptr<int64_t>();
  for (int64_t first = 0; int64_t size : numbers_in(batch_sizes)) {
    for (int64_t i = 0; i < size; ++i) *row++ = first + i * per_sequence;
    first += per_step;
  }
  return {x.flatten(0, 1).index_select(0, index.to(x.device())), batch_sizes};
}

Tensor pack_sequences_backward(const Tensor& grad, c10::SymIntArrayRef shape, const Tensor& batch_sizes,
                               bool batch_first) {
  if (!is_packed(grad, batch_sizes) || shape.size() < 2 || shape.slice(2) != grad.sym_sizes().slice(1) ||
      shape[!batch_first] != numbers_in(batch_sizes)[0] || shape[batch_first] < batch_sizes.numel()) {
    return at::native::_pack_padded_sequence_backward_symint(grad, shape, batch_sizes, batch_first);
  }
  Tensor result = padded(grad, numbers_in(batch_sizes), shape[batch_first].expect_int(), 0);
  return batch_first ? result.transpose(0, 1) : result;
}

std::tuple<Tensor, Tensor> pad_sequences(const Tensor& data, const Tensor& batch_sizes, bool batch_first,
                                         const c10::Scalar& padding, int64_t length) {
  if (!is_packed(data, batch_sizes) || (length > 0 && length < batch_sizes.numel()))
    return at::native::_pad_packed_sequence(data, batch_sizes, batch_first, padding, length);
  Tensor result = padded(data, numbers_in(batch_sizes), std::max(length, batch_sizes.numel()), padding);
  return {batch_first ? result.transpose(0, 1) : result, counts_above(numbers_in(batch_sizes))};
}

void register_padding(torch::Library& library) {
  library.impl("_pack_padded_sequence_backward", pack_sequences_backward);
  library.impl("_pad_packed_sequence", pad_sequences);
}

}  // namespace

int64_t packed_rows(const Tensor& batch_sizes) {
  constexpr c10::DispatchKeySet kWithoutData =
      c10::python_ks | c10::functorch_transforms_ks | c10::DispatchKeySet(c10::DispatchKey::Functionalize);
  if (!batch_sizes.defined() || !batch_sizes.is_cpu() || batch_sizes.key_set().has_any(kWithoutData) ||
      batch_sizes.layout() != at::kStrided || batch_sizes.scalar_type() != at::kLong ||
      batch_sizes.dim() != 1 || batch_sizes.numel() == 0 || !batch_sizes.is_contiguous()) {
    return -1;
  }
  const c10::IntArrayRef sizes = numbers_in(batch_sizes);
  if (sizes.back() <= 0 || sizes[0] > INT32_MAX || !std::ranges::is_sorted(sizes, std::greater())) return -1;
  return std::reduce(sizes.begin(), sizes.end());
}

TORCH_LIBRARY_IMPL(aten, AutogradPrivateUse1, m) { register_padding(m); }

// Inference mode skips autograd's key. Packing has a derivative of PyTorch's.
TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  register_padding(m);
  m.impl("_pack_padded_sequence", pack_sequences);
}

}  // namespace torch_ort
