#include "record/joining.h"

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/cat_meta_dispatch.h>
#include <ATen/ops/empty_strided.h>

#include "runtime/types.h"

namespace torch_ort {
namespace {

// A graph is built for each mix of layouts, so only a few parts may differ in theirs.
constexpr size_t kMostJoined = 8, kMostMixed = 3;

bool fills_storage(const at::Tensor& part) { return part.nbytes() == part.storage().nbytes(); }

bool have_one_layout(at::TensorList parts) {
  auto all = [&](auto holds) { return std::ranges::all_of(parts, holds); };
  auto are_in = [&](at::MemoryFormat format) {
    return all([&](const at::Tensor& part) { return part.is_contiguous(format); });
  };
  using enum at::MemoryFormat;
  return all([&](const at::Tensor& part) { return fills_storage(part) == fills_storage(parts[0]); }) &&
         (are_in(Contiguous) || are_in(ChannelsLast) || are_in(ChannelsLast3d) ||
          all([&](const at::Tensor& part) { return part.strides() == parts[0].strides(); }));
}

at::Tensor join_tree(at::TensorList parts, int64_t dim) {
  if (parts.size() <= kMostJoined) return at::cat(parts, dim);
  std::vector<at::Tensor> groups;
  for (size_t first = 0; first < parts.size(); first += kMostJoined) {
    at::TensorList group = parts.slice(first, std::min(kMostJoined, parts.size() - first));
    groups.push_back(group.size() == 1 ? group[0] : at::cat(group, dim));
  }
  return join_tree(groups, dim);
}

}  // namespace

bool join_in_groups(const c10::OperatorHandle& op, torch::jit::Stack& stack) {
  static const auto cat = c10::Dispatcher::singleton().findSchemaOrThrow("aten::cat", "");
  if (op != cat || torch::jit::peek(stack, 0, 2).toListRef().size() <= kMostMixed) return false;
  std::vector<at::Tensor> parts = torch::jit::peek(stack, 0, 2).toTensorVector();
  const int64_t dim = stack.back().toInt();
  auto is_unfit = [&](const at::Tensor& part) {
    return !part.defined() || part.device() != parts[0].device() || !is_onnx_type(part.scalar_type());
  };
  if (std::ranges::any_of(parts, is_unfit) || (parts.size() <= kMostJoined && have_one_layout(parts)))
    return false;

  at::AutoDispatchBelowADInplaceOrView no_autograd;
  // The checks, the dtype and the layout are those of the whole list.
  const at::Tensor whole = at::meta::cat(parts, dim);
  const at::TensorOptions options = parts[0].options().dtype(whole.scalar_type());
  std::erase_if(parts, [](const at::Tensor& part) { return part.numel() == 0; });
  for (at::Tensor& part : parts) {
    if (part.scalar_type() != whole.scalar_type()) part = part.to(whole.scalar_type());
  }
  if (parts.size() > kMostMixed && !have_one_layout(parts)) {
    for (const auto format = whole.suggest_memory_format(); at::Tensor& part : parts) {
      if (!part.is_contiguous(format) || !fills_storage(part)) part = part.clone(format);
    }
  }
  at::Tensor result = parts.empty() ? at::Tensor() : join_tree(parts, dim);
  if (!result.defined() || result.strides() != whole.strides()) {
    at::Tensor joined = std::exchange(result, at::empty_strided(whole.sizes(), whole.strides(), options));
    if (joined.defined()) result.copy_(joined);
  }
  torch::jit::drop(stack, 2);
  stack.emplace_back(std::move(result));
  return true;
}

}  // namespace torch_ort
