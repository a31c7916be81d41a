"""The gates of LSTM and GRU cells, which PyTorch leaves to any device but the CPU, and their gradients."""

import functools
from typing import Any

import torch
from torch._C import DispatchKey

from ...lower import Graph, Value, lowering, require, same
from ...primitives.recurrent import GruCell, GruCellGradients, LstmCell, LstmCellGradients
from ...primitives.sums import total
from ..shared.checks import require_float, require_same_dtype

aten = torch.ops.aten


def _check(g: Graph, state: Value, *operands: tuple[Value | None, int]) -> None:
    """Each operand comes with its width, as a multiple of that of `state`."""
    require_float(g)
    require(state.rank == 2, f"{g.op_name}: expected a state with 2 dims, but got {state.rank}")
    for operand, multiple in operands:
        if operand is not None:
            require_same_dtype(g, state, operand)
            shape = [state.shape[0], multiple * state.shape[1]][-max(operand.rank, 1) :]
            message = f"{g.op_name}: expected a tensor of size {shape}, but got {list(operand.shape)}"
            require(same(operand.shape, shape), message)


@lowering(aten._thnn_fused_lstm_cell, meta=False)
def lstm_cell(
    g: Graph,
    from_input: Value,
    from_hidden: Value,
    cell: Value,
    bias: Value | None,
    hidden_bias: Value | None,
) -> list[Value]:
    _check(g, cell, (from_input, 4), (from_hidden, 4), (bias, 4), (hidden_bias, 4))
    return LstmCell(from_input, from_hidden, cell, bias, hidden_bias).outputs


@lowering(aten._thnn_fused_lstm_cell_backward_impl, meta=False)
def lstm_cell_backward(
    g: Graph,
    grad_hidden: Value | None,
    grad_cell: Value | None,
    old_cell: Value,
    cell: Value,
    gates: Value,
    has_bias: bool,
) -> list[Value | None]:
    if grad_hidden is None and grad_cell is None:
        return [None] * 3
    _check(g, cell, (grad_hidden, 1), (grad_cell, 1), (old_cell, 1), (gates, 4))
    grad_gates, grad_old_cell = LstmCellGradients(grad_hidden, grad_cell, old_cell, cell, gates).outputs
    return [grad_gates, grad_old_cell, total(grad_gates, [0]) if has_bias else None]


@lowering(aten._thnn_fused_gru_cell, meta=False)
def gru_cell(
    g: Graph,
    from_input: Value,
    from_hidden: Value,
    hidden: Value,
    bias: Value | None,
    hidden_bias: Value | None,
) -> list[Value]:
    _check(g, hidden, (from_input, 3), (from_hidden, 3), (bias, 3), (hidden_bias, 3))
    return GruCell(from_input, from_hidden, hidden, bias, hidden_bias).outputs


@lowering(aten._thnn_fused_gru_cell_backward, meta=False)
def gru_cell_backward(g: Graph, grad: Value, saved: Value, has_bias: bool) -> list[Value | None]:
    _check(g, grad, (saved, 5))
    *grad_gates, grad_hidden = GruCellGradients(grad, saved).outputs
    return [*grad_gates, grad_hidden, *[total(v, [0]) if has_bias else None for v in grad_gates]]


def _as_on_cpu(layers: torch._ops.OpOverload, *args: Any) -> Any:
    return layers.py_kernels.get(DispatchKey.AutogradCPU, layers.decompose)(*args)


# To keep a length dynamic, the exporter swaps in kernels that csrc/device/recurrent_layers.cpp would hide.
# Only tracers reach those that are registered from Python.
for _layers in (aten.lstm.input, aten.gru.input):
    _layers.py_impl(DispatchKey.AutogradPrivateUse1)(functools.partial(_as_on_cpu, _layers))
