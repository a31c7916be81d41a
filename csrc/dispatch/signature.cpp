#include "dispatch/signature.h"

#include <ATen/Context.h>

#include <bit>

#include "dispatch/compiler.h"
#include "runtime/types.h"

namespace torch_ort {
namespace {

using c10::IValue;

constexpr size_t kMostSignatures = 8192;

enum Tag : int64_t { kNone, kTensor, kSymbol, kBool, kInt, kFloat, kString, kList };

Tag tag_of(const c10::Scalar& x) { return x.isBoolean() ? kBool : x.isFloatingPoint() ? kFloat : kInt; }

bool is_number(const IValue& x) { return x.isInt() || x.isDouble() || x.isBool(); }

bool is_host_number(const at::Tensor& tensor) { return tensor.is_cpu() && tensor.dim() == 0; }

// "high" and "medium" lower both. The older getter throws if a program has also set one of them by itself.
bool may_approximate() {
  auto is_lowered = [](at::Float32Backend backend) {
    at::Float32Precision precision = at::globalContext().float32Precision(backend, at::Float32Op::MATMUL);
    return precision == at::Float32Precision::TF32 || precision == at::Float32Precision::BF16;
  };
  return is_lowered(at::Float32Backend::MKLDNN) && is_lowered(at::Float32Backend::CUDA);
}

// The walk that fills an Arguments and builds the key of its signature.
struct Walk {
  Arguments& call;
  const Definition& definition;
  Numbers key;
  bool is_expressible = true;

  void visit(const IValue& x, Kind kind) {
    if (x.isTensor()) return visit(x.toTensor(), kind);
    if (x.isList()) {
      key.append({kList, static_cast<int64_t>(x.toListRef().size())});
      for (const IValue& item : x.toListRef()) visit(item, kind);
    } else if (is_number(x)) {
      visit(x.toScalar(), kind, -1);
    } else if (x.isString()) {
      key.append({kString, static_cast<int64_t>(x.toStringRef().size())});
      key.append(x.toStringRef().begin(), x.toStringRef().end());
    } else {
      key.push_back(kNone);
      if (x.isGenerator()) {
        call.generator = x.toGenerator();
      } else if (x.isDevice()) {
        if (x.toDevice().type() == kOrt && call.device < 0) call.device = resolve(x.toDevice().index());
      } else if (!x.isNone()) {
        is_expressible = false;
      }
    }
  }

  void visit(const c10::Scalar& x, Kind kind, int64_t dtype) {
    if (x.isComplex() || x.type() == c10::kUInt64) {
      is_expressible = false;
      return;
    }
    int64_t bits = x.isFloatingPoint() ? std::bit_cast<int64_t>(x.toDouble()) : x.toLong();
    if (kind == Kind::Plain) return key.append({tag_of(x), bits});
    key.append({kSymbol, tag_of(x), dtype});
    call.numbers.push_back(bits);
    if (kind == Kind::Int) call.shape_key.push_back(bits);
  }

  void visit(const at::Tensor& tensor, Kind kind) {
    if (!tensor.defined()) return key.push_back(kNone);
    is_expressible &= is_onnx_type(tensor.scalar_type()) && tensor.dim() <= INT8_MAX;
    if (is_host_number(tensor)) {
      bool is_python = tensor.unsafeGetTensorImpl()->is_wrapped_number();
      return visit(tensor.item(), kind == Kind::Int ? kind : Kind::Number,
                   is_python ? -1 : static_cast<int>(tensor.scalar_type()));
    }
    key.append({kTensor, static_cast<int64_t>(tensor.scalar_type()), tensor.dim()});
    call.tensors.push_back(tensor);
    size_t start = call.numbers.size();
    append_layout(call.numbers, tensor);
    call.shape_key.append(call.numbers.begin() + start, call.numbers.end() - 2);
  }
};

IValue tuple(std::vector<IValue> items) { return c10::ivalue::Tuple::create(std::move(items)); }

IValue describe_symbol(const c10::Scalar& x, IValue dtype) {
  return tuple({"number",
                tag_of(x) == kBool    ? "bool"
                : tag_of(x) == kFloat ? "float"
                                      : "int",
                std::move(dtype)});
}

IValue describe(const IValue& x, Kind kind) {
  if (x.isTensor()) {
    const at::Tensor& tensor = x.toTensor();
    if (!tensor.defined()) return {};
    if (!is_host_number(tensor)) return tuple({"tensor", tensor.scalar_type(), tensor.dim()});
    bool is_python = tensor.unsafeGetTensorImpl()->is_wrapped_number();
    return describe_symbol(tensor.item(), is_python ? IValue() : IValue(tensor.scalar_type()));
  }
  if (x.isList()) {
    c10::impl::GenericList items(c10::AnyType::get());
    for (const IValue& item : x.toListRef()) items.push_back(describe(item, kind));
    return items;
  }
  if (is_number(x) && kind != Kind::Plain) return describe_symbol(x.toScalar(), {});
  return is_number(x) || x.isString() ? x : IValue();
}

Signature make_signature(const Definition& definition, const torch::jit::Stack& stack, bool& is_expressible) {
  static int64_t last_id = 0;
  Signature signature{&definition, ++last_id, c10::get_default_dtype_as_scalartype(), may_approximate()};
  for (size_t i = 0; i < stack.size(); ++i) {
    c10::TypeKind type = real_kind(definition.op.schema().arguments()[i]);
    IValue described = describe(stack[i], definition.kinds[i]);
    if (described.isInt() && type == c10::TypeKind::ScalarTypeType) {
      is_expressible &= is_onnx_type(described.toScalarType());
      described = tuple({"dtype", described});
    } else if (described.isInt() && type == c10::TypeKind::MemoryFormatType) {
      described = tuple({"memory_format", described});
    }
    signature.arguments.push_back(std::move(described));
  }
  return signature;
}

template <class Function>
void for_each_tensor(const IValue& x, const Function& function) {
  if (x.isTensor() && x.toTensor().defined()) function(x.toTensor());
  if (!x.isList()) return;
  for (const IValue& item : x.toListRef()) {
    if (item.isTensor() && item.toTensor().defined()) function(item.toTensor());
  }
}

IValue upload(const IValue& x, c10::Device device) {
  if (x.isTensor()) return x.toTensor().defined() && x.toTensor().is_cpu() ? x.toTensor().to(device) : x;
  if (!x.isList()) return x;
  c10::impl::GenericList items = x.toList().copy();
  for (size_t i = 0; i < items.size(); ++i) items.set(i, upload(items.get(i), device));
  return items;
}

c10::DeviceIndex common_device(const Definition& definition, torch::jit::Stack& stack) {
  std::optional<c10::Device> device;
  for (const IValue& x : stack) {
    for_each_tensor(
        x, [&](const at::Tensor& t) { device = !device && t.is_privateuseone() ? t.device() : device; });
  }
  if (!device) return -1;
  for (size_t i = 0; i < stack.size(); ++i) {
    if (definition.may_be_on_host[i]) stack[i] = upload(stack[i], *device);
    for_each_tensor(stack[i], [&](const at::Tensor& t) {
      TORCH_CHECK(t.device() == *device || (is_host_number(t) && !definition.op.schema().is_mutable(
                                                                     {c10::SchemaArgType::input, i})),
                  name_of(definition.op),
                  ": Expected all tensors to be on the same device, but found at least two devices, ",
                  *device, " and ", t.device(), "!");
    });
  }
  return device->index();
}

}  // namespace

void append_layout(Numbers& numbers, const at::Tensor& tensor) {
  numbers.append(tensor.sizes().begin(), tensor.sizes().end());
  numbers.append(tensor.strides().begin(), tensor.strides().end());
  numbers.append(
      {tensor.storage_offset(), static_cast<int64_t>(tensor.storage().nbytes() / tensor.itemsize())});
}

Arguments::Arguments(Definition& definition, torch::jit::Stack& stack) {
  static auto& signatures = *new Cache<Signature>(kMostSignatures);
  if (definition.kinds.size() != stack.size()) {
    definition.kinds = compiler().parameter_kinds(definition.lowering);
    // PyTorch's shape rule sees the arguments that the lowering leaves out.
    definition.kinds.resize(stack.size(), Kind::Plain);
  }
  device = common_device(definition, stack);
  Walk walk{
      *this,
      definition,
      {definition.lowering, static_cast<int>(c10::get_default_dtype_as_scalartype()), may_approximate()}};
  for (size_t i = 0; i < stack.size(); ++i) walk.visit(stack[i], definition.kinds[i]);
  device = resolve(device);
  if (!walk.is_expressible) return;
  if (!(signature = signatures.find(walk.key))) {
    Signature made = make_signature(definition, stack, walk.is_expressible);
    if (!walk.is_expressible) return;
    signature = signatures.insert(walk.key, std::move(made));
  }
  shape_key[0] = signature->id;
}

}  // namespace torch_ort
