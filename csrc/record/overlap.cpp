#include "record/overlap.h"

#include <ATen/MemoryOverlap.h>
#include <ATen/core/LegacyTypeDispatch.h>

#include <map>
#include <set>

#include "record/definition.h"

namespace torch_ort {
namespace {

using c10::IValue;
using Names = std::set<std::string>;

struct Operands {
  Names apart;          // Must share no memory with the target.
  Names apart_or_same;  // May also be the very same elements.
};

// By an op's name, without the underscore of its in-place form. PyTorch's schemas do not say this.
const std::map<std::string, Operands> kCheckedOperands = {
    {"_addmm_activation", {{}, {"self"}}},
    {"_index_put_impl", {{"indices", "values"}}},
    {"addbmm", {{}, {"self"}}},
    {"addmm", {{}, {"self"}}},
    {"addmv", {{}, {"self"}}},
    {"baddbmm", {{}, {"self"}}},
    {"cat", {{"tensors"}}},
    {"gather", {{"self"}, {"index"}}},
    {"index", {{"self", "indices"}}},
    {"index_add", {{"index", "source"}, {"self"}}},
    {"index_copy", {{"index", "source"}, {"self"}}},
    {"index_fill", {{"index"}}},
    {"index_reduce", {{"index", "source"}, {"self"}}},
    {"index_select", {{"self", "index"}}},
    {"kthvalue", {{"self"}}},
    {"ldexp", {{}, {"self"}}},
    {"linalg_cross", {{"self", "other"}}},
    {"log_sigmoid_forward", {}},
    {"masked_fill", {{}, {"mask"}}},
    {"masked_select", {{"self", "mask"}}},
    {"mvlgamma", {}},
    {"nonzero", {{"self"}}},
    {"put", {{"index", "source"}}},
    {"scatter", {{"index", "src"}, {"self"}}},
    {"scatter_add", {{"index", "src"}, {"self"}}},
    {"scatter_reduce", {{"index", "src"}, {"self"}}},
    {"take", {{"self", "index"}}},
    {"threshold", {}},
    {"threshold_backward", {}},
};

// These check all their operands, as elementwise ops do.
// clang-format off
const Names kLikeElementwise = {
    "_logcumsumexp", "bernoulli", "binary_cross_entropy", "copysign", "cumprod", "cumsum", "gcd", "glu",
    "glu_backward", "huber_loss", "huber_loss_backward", "lcm", "max", "median", "min", "mode", "mse_loss",
    "mse_loss_backward", "normal", "renorm", "smooth_l1_loss", "smooth_l1_loss_backward", "sort", "topk"};
// clang-format on

const Names kWithUncheckedIndices = {"kthvalue", "sort"};

// By overload. Other ops that the CPU lets write to an expanded tensor leave garbage in it.
const std::map<std::string, IfExpanded> kExpandedTargets = {
    {"aten::_index_put_impl_", IfExpanded::WarnAndWrite},
    {"aten::fill_.Scalar", IfExpanded::Fill},
    {"aten::index_fill_.int_Scalar", IfExpanded::WarnAndWrite},
    {"aten::index_fill_.int_Tensor", IfExpanded::WarnAndWrite},
    {"aten::masked_fill_.Scalar", IfExpanded::WarnAndWrite},
    {"aten::masked_fill_.Tensor", IfExpanded::WarnAndWrite},
    {"aten::threshold_", IfExpanded::Write},
    {"aten::tril_", IfExpanded::Write},
    {"aten::triu_", IfExpanded::Write},
    {"aten::zero_", IfExpanded::Fill},
};

enum IndexPutArgument { kIndices = 1, kValues, kAccumulate };

bool is_written(const c10::Argument& argument) {
  return argument.alias_info() && argument.alias_info()->isWrite();
}

void check_pair(const at::Tensor& target, const IValue& operand, bool may_coincide) {
  if (operand.isList()) {
    for (const IValue& item : operand.toListRef()) check_pair(target, item, may_coincide);
  } else if (operand.isTensor() && operand.toTensor().has_storage() && target.has_storage() &&
             target.is_alias_of(operand.toTensor())) {
    may_coincide ? at::assert_no_partial_overlap(target, operand.toTensor())
                 : at::assert_no_overlap(target, operand.toTensor());
  }
}

// The CPU hands `x[mask] = number` to masked_fill_, so `mask[mask] = False` is allowed.
bool fills_under_mask(c10::ArrayRef<IValue> arguments) {
  int masks = 0;
  for (const IValue& index : arguments[kIndices].toListRef()) {
    if (!index.isTensor() || !index.toTensor().defined()) continue;
    c10::ScalarType dtype = index.toTensor().scalar_type();
    if (dtype != c10::kBool && dtype != c10::kByte) return false;
    ++masks;
  }
  return masks == 1 && arguments[kValues].toTensor().numel() == 1 && !arguments[kAccumulate].toBool();
}

at::DimVector repeated_dims(const at::Tensor& tensor) {
  at::DimVector dims;
  for (int64_t dim = 0; dim < tensor.dim(); ++dim) {
    if (tensor.stride(dim) == 0 && tensor.size(dim) > 1) dims.push_back(dim);
  }
  return dims;
}

// Of the elements that stand for one of `old`, the last that differs from it.
at::Tensor last_changes(at::Tensor values, const at::Tensor& old, at::IntArrayRef dims) {
  values = values.flip(dims);
  for (int64_t dim : dims) {
    at::Tensor changed = values.ne(old).logical_and(values.eq(values).logical_or(old.eq(old)));
    if (old.is_floating_point()) changed = changed.logical_or(values.signbit().ne(old.signbit()));
    values = values.gather(dim, changed.to(c10::kInt).argmax(dim, /*keepdim=*/true));
  }
  return values;
}

}  // namespace

OverlapRule::OverlapRule(const c10::OperatorHandle& op, bool is_elementwise)
    : argument_count_(op.schema().arguments().size()) {
  // These `out=` forms compute a new tensor and copy it.
  if (op.hasTag(at::Tag::generated) || op.schema().overload_name() == "unary_out") return;
  const std::string family = family_of(op.schema());
  is_index_put_ = family == "_index_put_impl";
  if (auto found = kExpandedTargets.find(c10::toString(op.operator_name())); found != kExpandedTargets.end())
    if_expanded_ = found->second;
  auto listed = kCheckedOperands.find(family);
  bool checks_all = is_elementwise || op.hasTag(at::Tag::pointwise) || kLikeElementwise.contains(family) ||
                    family.starts_with("special_");
  const auto& arguments = op.schema().arguments();
  for (size_t target = 0; target < arguments.size(); ++target) {
    if (!is_written(arguments[target]) || arguments[target].type()->kind() != c10::TypeKind::TensorType)
      continue;
    for (size_t operand = 0; operand < arguments.size(); ++operand) {
      if (is_written(arguments[operand])) continue;
      const std::string& name = arguments[operand].name();
      if (listed == kCheckedOperands.end() ? checks_all : listed->second.apart_or_same.contains(name)) {
        pairs_.push_back({target, operand, true});
      } else if (listed != kCheckedOperands.end() && listed->second.apart.contains(name)) {
        pairs_.push_back({target, operand, false});
      }
    }
    if (kWithUncheckedIndices.contains(family)) break;
  }
}

void OverlapRule::check(const torch::jit::Stack& stack) const {
  auto arguments = torch::jit::last(stack, argument_count_);
  if (is_index_put_ && fills_under_mask(arguments))
    return check_pair(arguments[0].toTensor(), arguments[kIndices], true);
  for (auto [target, operand, may_coincide] : pairs_)
    check_pair(arguments[target].toTensor(), arguments[operand], may_coincide);
}

bool OverlapRule::write_expanded(const c10::OperatorHandle& op, torch::jit::Stack& stack) const {
  if (if_expanded_ == IfExpanded::Refuse) return false;
  const size_t first = stack.size() - argument_count_;
  if (at::has_internal_overlap(stack[first].toTensor()) != at::MemOverlap::Yes) return false;
  if (if_expanded_ == IfExpanded::WarnAndWrite) {
    TORCH_WARN(
        "Use of ", is_index_put_ ? "index_put" : family_of(op.schema()),
        "_ on expanded tensors is deprecated. Please clone() the tensor before performing this operation.");
  }
  at::AutoDispatchBelowADInplaceOrView no_autograd;
  const at::Tensor target = stack[first].toTensor();
  const at::DimVector dims = repeated_dims(target);
  at::Tensor memory = target;
  for (int64_t dim : dims) memory = memory.narrow(dim, 0, 1);
  auto run_on = [&](const at::Tensor& tensor) {
    stack[first] = tensor;
    op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::PrivateUse1), &stack);
    stack[first] = target;
    return tensor;
  };
  if (if_expanded_ == IfExpanded::Fill) {
    run_on(memory);
  } else if (is_index_put_ && stack[first + kAccumulate].toBool()) {
    memory.add_(run_on(target.new_zeros(target.sizes())).sum(dims, /*keepdim=*/true, target.scalar_type()));
  } else {
    memory.copy_(last_changes(run_on(target.clone(c10::MemoryFormat::Contiguous)), memory, dims));
  }
  return true;
}

}  // namespace torch_ort
