// PyTorch runs a recurrent layer cell by cell, so the ops to record and compile grow with the length. Where
// our kernel can run it, each layer is instead one op, with one for its gradients
// (torch_ort/ops/layers/recurrent_layers.py). Whatever is unusual or wrong is left to PyTorch.
#include <ATen/autocast_mode.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/dropout.h>
#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/library.h>

#include "device/devices.h"
#include "device/eager.h"
#include "device/packed_sequences.h"
#include "runtime/lock.h"

namespace torch_ort {
namespace {

using at::Tensor;
using torch::autograd::AutogradContext;
using Tensors = std::vector<Tensor>;

struct CellKind {
  const char* name;
  int64_t gates;
  size_t states;
};

constexpr CellKind kCellKinds[] = {{"rnn_tanh", 1, 1}, {"rnn_relu", 1, 1}, {"lstm", 4, 2}, {"gru", 3, 1}};

// The tensors of one layer, or of a stack of them.
struct LayerOperands {
  Tensor x;
  // Each is (layers * directions, batch, hidden).
  Tensors states;
  // For each layer and direction: the weights of the input and of the state, then their biases if any.
  Tensors parameters;

  Tensors all() const {
    Tensors tensors{x};
    tensors.insert(tensors.end(), states.begin(), states.end());
    tensors.insert(tensors.end(), parameters.begin(), parameters.end());
    return tensors;
  }

  static LayerOperands from(const CellKind& kind, at::TensorList all) {
    return {all[0], all.slice(1, kind.states).vec(), all.slice(1 + kind.states).vec()};
  }
};

template <class... Arguments>
Tensors call_below_autograd(const c10::OperatorHandle& op, const Arguments&... arguments) {
  at::AutoDispatchBelowADInplaceOrView no_autograd;
  torch::jit::Stack stack{arguments...};
  op.callBoxed(stack);
  return stack[0].toTensorVector();
}

// The output and the last states; then, if it `saves`, what the gradients need. `batch_sizes` is on the
// device.
Tensors run_layer(const CellKind& kind, const LayerOperands& layer, const Tensor& batch_sizes, bool saves) {
  static auto op = c10::Dispatcher::singleton().findSchemaOrThrow("ort::recurrent_layer", "");
  return call_below_autograd(op, kind.name, layer.x, batch_sizes, layer.states, layer.parameters, saves);
}

// The output and the last states, from PyTorch's own ops.
Tensors run_by_cells(const CellKind& kind, const LayerOperands& layer, const Tensor& batch_sizes) {
  const size_t directions = layer.states[0].size(0);
  torch::jit::Stack stack{layer.x};
  if (batch_sizes.defined()) stack.emplace_back(batch_sizes.cpu());
  stack.push_back(kind.states > 1 ? c10::IValue(layer.states) : c10::IValue(layer.states[0]));
  const bool has_biases = layer.parameters.size() == 4 * directions, is_training = true;
  torch::jit::push(stack, layer.parameters, has_biases, /*layers=*/1, /*dropout=*/0.0, is_training,
                   directions == 2);
  if (!batch_sizes.defined()) stack.emplace_back(/*batch_first=*/false);
  c10::Dispatcher::singleton()
      .findSchemaOrThrow(c10::str("aten::", kind.name).c_str(), batch_sizes.defined() ? "data" : "input")
      .callBoxedForDispatchKey(c10::DispatchKey::CompositeImplicitAutograd, stack);
  Tensors results;
  for (const c10::IValue& result : stack) results.push_back(result.toTensor());
  return results;
}

// The `wanted` gradients by ops that can themselves be differentiated or batched.
Tensors gradients_by_cells(const CellKind& kind, Tensors operands, const Tensor& batch_sizes,
                           const Tensors& grads, const std::vector<bool>& wanted) {
  const bool creates_graph = at::GradMode::is_enabled();
  at::AutoGradMode with_grad(true);
  c10::impl::ExcludeDispatchKeyGuard as_in_forward(c10::DispatchKey::AutocastPrivateUse1);
  Tensors inputs, outputs, output_grads;
  for (size_t i = 0; i < operands.size(); ++i) {
    // One operand may have been computed from another, and that path is not this node's to follow.
    if (wanted[i]) inputs.push_back(operands[i] = operands[i].alias());
  }
  const Tensors results = run_by_cells(kind, LayerOperands::from(kind, operands), batch_sizes);
  for (size_t i = 0; i < results.size(); ++i) {
    if (grads[i].defined()) outputs.push_back(results[i]), output_grads.push_back(grads[i]);
  }
  return torch::autograd::grad(outputs, inputs, output_grads, creates_graph, creates_graph);
}

struct RecurrentLayer : torch::autograd::Function<RecurrentLayer> {
  static Tensors forward(AutogradContext* context, const CellKind* kind, at::TensorList operands,
                         const std::optional<Tensor>& given_sizes) {
    const Tensor batch_sizes = given_sizes.value_or(Tensor());
    Tensors results = run_layer(*kind, LayerOperands::from(*kind, operands), batch_sizes, true);
    Tensors kept = operands.vec();
    kept.push_back(batch_sizes);
    kept.insert(kept.end(), results.begin() + 1 + kind->states, results.end());
    context->save_for_backward(std::move(kept));
    context->saved_data["kind"] = kind - kCellKinds;
    context->saved_data["operands"] = static_cast<int64_t>(operands.size());
    context->set_materialize_grads(false);
    results.resize(1 + kind->states);
    return results;
  }

  static Tensors backward(AutogradContext* context, const Tensors& grads) {
    const CellKind& kind = kCellKinds[context->saved_data["kind"].toInt()];
    const size_t count = context->saved_data["operands"].toInt();
    const Tensors kept = context->get_saved_variables();
    const Tensors operands(kept.begin(), kept.begin() + count), saved(kept.begin() + count + 1, kept.end());
    const Tensor& batch_sizes = kept[count];
    std::vector<bool> wanted(count);
    for (size_t i = 0; i < count; ++i) wanted[i] = context->needs_input_grad(i);

    Tensors by_argument(1 + count + 1), found;
    if (std::ranges::none_of(grads, &Tensor::defined) || std::ranges::count(wanted, true) == 0)
      return by_argument;
    auto is_ordinary = [](const Tensor& grad) { return !grad.defined() || is_eager(grad); };
    if (at::GradMode::is_enabled() || !std::ranges::all_of(grads, is_ordinary)) {
      found = gradients_by_cells(kind, operands, batch_sizes, grads, wanted);
    } else {
      static auto op = c10::Dispatcher::singleton().findSchemaOrThrow("ort::recurrent_layer_backward", "");
      const auto layer = LayerOperands::from(kind, operands);
      c10::List<std::optional<Tensor>> given;
      for (const Tensor& grad : grads) given.push_back(grad.defined() ? std::optional(grad) : std::nullopt);
      found = call_below_autograd(op, kind.name, layer.x, batch_sizes, layer.states, layer.parameters, saved,
                                  given, wanted);
    }
    for (size_t i = 0, next = 0; i < count; ++i) {
      if (wanted[i]) by_argument[1 + i] = found[next++];
    }
    return by_argument;
  }
};

// The output and the last states.
Tensors apply_layer(const CellKind& kind, const LayerOperands& layer, const Tensor& batch_sizes) {
  const Tensors operands = layer.all();
  if (!at::GradMode::is_enabled() || std::ranges::none_of(operands, &Tensor::requires_grad))
    return run_layer(kind, layer, batch_sizes, false);
  return RecurrentLayer::apply(&kind, at::TensorList(operands), std::optional(batch_sizes));
}

// Whether our kernel will compute on them.
bool are_for_kernel(const Tensors& tensors) {
  auto suits = [&](const Tensor& x) {
    return is_eager(x) && x.scalar_type() == at::kFloat && x.device() == tensors[0].device() && x.numel() > 0;
  };
  if (at::autocast::is_autocast_enabled(kOrt) || !std::ranges::all_of(tensors, suits)) return false;
  Lock lock;
  return provider_of(tensors[0].get_device())->is_cpu();
}

// The arguments of `lstm` and its like.
struct LayerStack {
  const CellKind& kind;
  LayerOperands operands;
  Tensor batch_sizes;
  bool has_biases, batch_first;
  int64_t layers, directions;
  double dropout;

  LayerStack(const CellKind& kind, bool is_packed, c10::ArrayRef<c10::IValue> arguments) : kind(kind) {
    enum { kStates, kParameters, kHasBiases, kLayers, kDropout, kIsTraining, kIsBidirectional, kBatchFirst };
    const auto rest = arguments.slice(is_packed ? 2 : 1);
    operands = {arguments[0].toTensor(),
                rest[kStates].isList() ? rest[kStates].toTensorVector() : Tensors{rest[kStates].toTensor()},
                rest[kParameters].toTensorVector()};
    if (is_packed) batch_sizes = arguments[1].toTensor();
    has_biases = rest[kHasBiases].toBool();
    batch_first = !is_packed && rest[kBatchFirst].toBool();
    layers = rest[kLayers].toInt();
    directions = rest[kIsBidirectional].toBool() ? 2 : 1;
    dropout = rest[kIsTraining].toBool() ? rest[kDropout].toDouble() : 0;
  }

  // False for an LSTM with projections too.
  bool has_matching_shapes() const {
    const auto& [x, states, parameters] = operands;
    const int64_t each = has_biases ? 4 : 2;
    if (states.size() != kind.states || states[0].dim() != 3 || states[0].sizes() != states.back().sizes())
      return false;
    const int64_t count = states[0].size(0), batch = states[0].size(1), hidden = states[0].size(2);
    if (count % directions || count / directions != layers || std::ssize(parameters) != count * each)
      return false;
    const bool has_batch = batch_sizes.defined() ? x.dim() == 2 && packed_rows(batch_sizes) == x.size(0) &&
                                                       *batch_sizes.const_data_ptr<int64_t>() == batch
                                                 : x.dim() == 3 && x.size(!batch_first) == batch;
    for (int64_t i = 0; has_batch && i < count * each; ++i) {
      at::DimVector shape{kind.gates * hidden};
      if (i % each == 0) shape.push_back(i < directions * each ? x.size(-1) : directions * hidden);
      if (i % each == 1) shape.push_back(hidden);
      if (!parameters[i].sizes().equals(shape)) return false;
    }
    return has_batch;
  }

  // The output and the last states.
  Tensors run() const {
    Tensor x = batch_first ? operands.x.transpose(0, 1) : operands.x;
    const Tensor sizes = batch_sizes.defined() ? batch_sizes.to(x.device()) : Tensor();
    // By state, then by layer. The last take the place of the first.
    std::vector<Tensors> states;
    for (const Tensor& all : operands.states)
      states.push_back(layers > 1 ? all.split(directions) : Tensors{all});
    const size_t per_layer = operands.parameters.size() / layers;
    for (int64_t i = 0; i < layers; ++i) {
      if (i > 0 && dropout != 0) x = at::dropout(x, dropout, true);
      LayerOperands layer{x, {}, at::TensorList(operands.parameters).slice(i * per_layer, per_layer).vec()};
      for (const Tensors& state : states) layer.states.push_back(state[i]);
      const Tensors results = apply_layer(kind, layer, sizes);
      x = results[0];
      for (size_t state = 0; state < states.size(); ++state) states[state][i] = results[1 + state];
    }
    Tensors results{batch_first ? x.transpose_(0, 1) : x};
    for (const Tensors& state : states) results.push_back(layers > 1 ? at::cat(state) : state[0]);
    return results;
  }
};

class LayerStackKernel final : public c10::OperatorKernel {
 public:
  LayerStackKernel(const CellKind& kind, bool is_packed) : kind_(kind), is_packed_(is_packed) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet, torch::jit::Stack* stack) {
    const size_t count = op.schema().arguments().size();
    const LayerStack call(kind_, is_packed_, torch::jit::last(*stack, count));
    if (is_packed_ != call.batch_sizes.defined() || !are_for_kernel(call.operands.all()) ||
        !call.has_matching_shapes()) {
      return op.callBoxedForDispatchKey(c10::DispatchKey::CompositeImplicitAutograd, *stack);
    }
    torch::jit::drop(*stack, count);
    std::ranges::move(call.run(), std::back_inserter(*stack));
  }

 private:
  const CellKind& kind_;
  bool is_packed_;
};

void register_layers(torch::Library& library) {
  for (const CellKind& kind : kCellKinds) {
    for (bool is_packed : {false, true}) {
      library.impl(
          c10::str(kind.name, is_packed ? ".data" : ".input").c_str(),
          torch::CppFunction::makeFromBoxedFunctor(std::make_unique<LayerStackKernel>(kind, is_packed)));
    }
  }
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(ort, m) {
  m.def(
      "recurrent_layer(str cell, Tensor x, Tensor? batch_sizes, Tensor[] states, Tensor[] parameters, "
      "bool saves) -> Tensor[]");
  m.def(
      "recurrent_layer_backward(str cell, Tensor x, Tensor? batch_sizes, Tensor[] states, Tensor[] "
      "parameters, "
      "Tensor[] saved, Tensor?[] grads, bool[] wanted) -> Tensor[]");
}

TORCH_LIBRARY_IMPL(aten, AutogradPrivateUse1, m) { register_layers(m); }

// Inference mode skips autograd's key.
TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) { register_layers(m); }

}  // namespace torch_ort
