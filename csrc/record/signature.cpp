#include "record/signature.h"

#include <ATen/Context.h>

#include <bit>

#include "record/operands.h"
#include "runtime/types.h"

namespace torch_ort {
namespace {

using c10::IValue;

constexpr size_t kMostSignatures = 8192;

enum Tag : int64_t { kNone, kTensor, kSymbol, kBool, kInt, kFloat, kString, kList };

Tag tag_of(const c10::Scalar& x) { return x.isBoolean() ? kBool : x.isFloatingPoint() ? kFloat : kInt; }

bool is_number(const IValue& x) { return x.isInt() || x.isDouble() || x.isBool(); }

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

NumberType type_of(const c10::Scalar& x, c10::ScalarType dtype = c10::ScalarType::Undefined) {
  return {x.isBoolean() ? "bool" : x.isFloatingPoint() ? "float" : "int", dtype};
}

Argument describe(const IValue& x, Kind kind) {
  if (x.isTensor()) {
    const at::Tensor& tensor = x.toTensor();
    if (!tensor.defined()) return {};
    if (!is_host_number(tensor)) return {TensorType{tensor.scalar_type(), static_cast<int8_t>(tensor.dim())}};
    bool is_python = tensor.unsafeGetTensorImpl()->is_wrapped_number();
    return {is_python ? type_of(tensor.item()) : type_of(tensor.item(), tensor.scalar_type())};
  }
  if (x.isList()) {
    std::vector<Argument> items;
    for (const IValue& item : x.toListRef()) items.push_back(describe(item, kind));
    return {std::move(items)};
  }
  if (is_number(x) && kind != Kind::Plain) return {type_of(x.toScalar())};
  if (x.isBool()) return {x.toBool()};
  if (x.isInt()) return {x.toInt()};
  if (x.isDouble()) return {x.toDouble()};
  return x.isString() ? Argument{x.toStringRef()} : Argument{};
}

Signature make_signature(const Definition& definition, const torch::jit::Stack& stack, bool& is_expressible) {
  static int64_t last_id = 0;
  Signature signature{&definition, ++last_id, c10::get_default_dtype_as_scalartype(),
                      allowed_approximations()};
  for (size_t i = 0; i < stack.size(); ++i) {
    c10::TypeKind type = real_kind(definition.op.schema().arguments()[i]);
    Argument described = describe(stack[i], definition.kinds[i]);
    // A boxed call carries dtypes and memory formats as integers.
    bool is_int = std::holds_alternative<int64_t>(described.value);
    if (is_int && type == c10::TypeKind::ScalarTypeType) {
      is_expressible &= is_onnx_type(stack[i].toScalarType());
      described = {stack[i].toScalarType()};
    } else if (is_int && type == c10::TypeKind::MemoryFormatType) {
      described = {stack[i].toMemoryFormat()};
    }
    signature.arguments.push_back(std::move(described));
  }
  return signature;
}

IValue upload(const IValue& x, c10::Device device) {
  if (x.isTensor()) return x.toTensor().defined() && x.toTensor().is_cpu() ? x.toTensor().to(device) : x;
  if (!x.isList()) return x;
  c10::impl::GenericList items = x.toList().copy();
  for (size_t i = 0; i < items.size(); ++i) items.set(i, upload(items.get(i), device));
  return items;
}

c10::DeviceIndex common_device(const Definition& definition, torch::jit::Stack& stack) {
  std::optional<c10::Device> device = device_among(stack);
  if (!device) return -1;
  for (size_t i = 0; i < stack.size(); ++i) {
    if (definition.may_be_on_host[i]) stack[i] = upload(stack[i], *device);
    for_each_tensor(stack[i], [&](const at::Tensor& t) {
      if (!is_host_number(t) || definition.op.schema().is_mutable({c10::SchemaArgType::input, i}))
        check_same_device(definition.op.operator_name(), *device, t);
    });
  }
  return device->index();
}

}  // namespace

// `torch.set_float32_matmul_precision` lowers the products of both backends. The older getter throws if a
// program has also set one of them by itself.
int allowed_approximations() {
  using enum at::Float32Backend;
  auto is_lowered = [](at::Float32Backend backend, at::Float32Op op = at::Float32Op::MATMUL) {
    at::Float32Precision precision = at::globalContext().float32Precision(backend, op);
    return precision == at::Float32Precision::TF32 || precision == at::Float32Precision::BF16;
  };
  if (!is_lowered(CUDA)) return 0;
  return kTf32Products | is_lowered(CUDA, at::Float32Op::CONV) * kTf32Convolutions |
         is_lowered(MKLDNN) * kOnAnyProvider;
}

void append_layout(Numbers& numbers, const at::Tensor& tensor) {
  at::IntArrayRef sizes = tensor.sizes(), strides = tensor.strides();
  size_t rank = sizes.size(), start = numbers.size();
  numbers.resize_for_overwrite(start + 2 * rank + 2);
  int64_t* layout = numbers.data() + start;
  for (size_t dim = 0; dim < rank; ++dim) layout[dim] = sizes[dim], layout[rank + dim] = strides[dim];
  layout[2 * rank] = tensor.storage_offset();
  layout[2 * rank + 1] = tensor.storage().nbytes() >> std::countr_zero(tensor.itemsize());
}

Arguments::Arguments(Definition& definition, torch::jit::Stack& stack) {
  static auto& signatures = *new Cache<Signature>(kMostSignatures);
  if (definition.kinds.size() != stack.size()) {
    definition.kinds = parameter_kinds(definition.lowering);
    // PyTorch's shape rule sees the arguments that the lowering leaves out.
    definition.kinds.resize(stack.size(), Kind::Plain);
  }
  device = common_device(definition, stack);
  Walk walk{*this,
            definition,
            {definition.lowering, static_cast<int>(c10::get_default_dtype_as_scalartype()),
             allowed_approximations()}};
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
