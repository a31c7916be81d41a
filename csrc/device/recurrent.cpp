// PyTorch gives LSTM and GRU cells to fused ops on any device but the CPU
// (torch_ort/ops/layers/recurrent.py). These have no forward derivative, and a trace that holds one can be
// neither exported nor loaded on the CPU. In those cases the gates are composed of plain ops.
#include <ATen/TracerMode.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/linear.h>
#include <torch/library.h>

namespace torch_ort {
namespace {

using at::Tensor;
using c10::DispatchKey;
using c10::IValue;
using torch::jit::Stack;

// From the products with the input and with the hidden state, and the last part of the state, to the new
// state.
using Gates = Stack(const Tensor&, const Tensor&, const Tensor&);

Stack lstm_gates(const Tensor& from_input, const Tensor& from_hidden, const Tensor& old_cell) {
  enum { kAdmit, kKeep, kNew, kEmit };
  auto gates = from_input.add(from_hidden).chunk(4, 1);
  Tensor cell = gates[kKeep].sigmoid().mul(old_cell).add(gates[kAdmit].sigmoid().mul(gates[kNew].tanh()));
  return {gates[kEmit].sigmoid().mul(cell.tanh()), cell};
}

Stack gru_gates(const Tensor& from_input, const Tensor& from_hidden, const Tensor& hidden) {
  enum { kReset, kKeep, kNew };
  auto inputs = from_input.chunk(3, 1), recurrent = from_hidden.chunk(3, 1);
  auto gate = [&](int part) { return inputs[part].add(recurrent[part]).sigmoid(); };
  Tensor fresh = inputs[kNew].add(gate(kReset).mul(recurrent[kNew])).tanh();
  return {hidden.sub(fresh).mul(gate(kKeep)).add(fresh)};
}

bool is_given(const IValue& x) { return x.isTensor() && x.toTensor().defined(); }

bool has_tangent(const IValue& x) { return is_given(x) && x.toTensor()._fw_grad(0).defined(); }

// The tracer does not record a cell, but the ops that it calls.
template <Gates gates>
void cell(const c10::OperatorHandle& op, Stack* stack) {
  if (!at::tracer::impl::is_dispatch_enabled())
    return op.callBoxedForDispatchKey(DispatchKey::CompositeImplicitAutograd, *stack);
  enum { kInput, kState, kWeight, kHiddenWeight, kBias, kHiddenBias, kCount };
  const auto given = torch::jit::pop(*stack, kCount);
  const auto state =
      given[kState].isList() ? given[kState].toTensorVector() : std::vector{given[kState].toTensor()};
  auto product = [&](const Tensor& x, int weight, int bias) {
    return at::linear(x, given[weight].toTensor(), is_given(given[bias]) ? given[bias].toTensor() : Tensor());
  };
  Tensor from_input = product(given[kInput].toTensor(), kWeight, kBias);
  Tensor from_hidden = product(state.at(0), kHiddenWeight, kHiddenBias);
  std::ranges::move(gates(from_input, from_hidden, state.back()), std::back_inserter(*stack));
}

template <Gates gates>
void fused_gates(const c10::OperatorHandle& op, Stack* stack) {
  enum { kFromInput, kFromHidden, kState, kBias, kHiddenBias, kCount };
  if (std::ranges::none_of(torch::jit::last(*stack, kCount), has_tangent))
    return op.callBoxedForDispatchKey(DispatchKey::Autograd, *stack);
  const auto given = torch::jit::pop(*stack, kCount);
  auto biased = [&](int product, int bias) {
    const Tensor& x = given[product].toTensor();
    return is_given(given[bias]) ? x.add(given[bias].toTensor()) : x;
  };
  const Tensor& state = given[kState].toTensor();
  std::ranges::move(gates(biased(kFromInput, kBias), biased(kFromHidden, kHiddenBias), state),
                    std::back_inserter(*stack));
  stack->push_back(state.new_empty({0}));  // What the fused op saves for its own backward.
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, AutogradPrivateUse1, m) {
  using torch::CppFunction;
  m.impl("lstm_cell", CppFunction::makeFromBoxedFunction<cell<lstm_gates>>());
  m.impl("gru_cell", CppFunction::makeFromBoxedFunction<cell<gru_gates>>());
  m.impl("_thnn_fused_lstm_cell", CppFunction::makeFromBoxedFunction<fused_gates<lstm_gates>>());
  m.impl("_thnn_fused_gru_cell", CppFunction::makeFromBoxedFunction<fused_gates<gru_gates>>());
}

}  // namespace torch_ort
