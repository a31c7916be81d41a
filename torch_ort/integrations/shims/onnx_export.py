"""`torch.onnx.export`, which has no ONNX for the ops that LSTM and GRU cells use on any device but `cpu`."""

from typing import Any

import torch
from torch import Tensor

from .wrapping import Call, shim

aten = torch.ops.aten


def _biased(x: Tensor, bias: Tensor | None) -> Tensor:
    return x if bias is None else x + bias


def _plain_lstm_cell(
    from_input: Tensor,
    from_hidden: Tensor,
    cell: Tensor,
    bias: Tensor | None = None,
    hidden_bias: Tensor | None = None,
) -> tuple[Tensor, ...]:
    admit, keep, new, emit = (_biased(from_input, bias) + _biased(from_hidden, hidden_bias)).chunk(4, 1)
    admit, keep, new, emit = gates = [admit.sigmoid(), keep.sigmoid(), new.tanh(), emit.sigmoid()]
    cell = keep * cell + admit * new
    return emit * cell.tanh(), cell, torch.cat(gates, 1)


def _plain_gru_cell(
    from_input: Tensor,
    from_hidden: Tensor,
    hidden: Tensor,
    bias: Tensor | None = None,
    hidden_bias: Tensor | None = None,
) -> tuple[Tensor, ...]:
    inputs, recurrent = _biased(from_input, bias).chunk(3, 1), _biased(from_hidden, hidden_bias).chunk(3, 1)
    reset, keep = (inputs[0] + recurrent[0]).sigmoid(), (inputs[1] + recurrent[1]).sigmoid()
    new = (inputs[2] + reset * recurrent[2]).tanh()
    return new + keep * (hidden - new), torch.cat([reset, keep, new, hidden, recurrent[2]], 1)


_CELLS = {
    aten._thnn_fused_lstm_cell.default: _plain_lstm_cell,
    aten._thnn_fused_gru_cell.default: _plain_gru_cell,
}


@shim("torch.onnx._internal.exporter._decomp", "create_onnx_friendly_decomposition_table")
def decompose_cells(original: Call, onnx_registered_ops: set[Any]) -> dict[Any, Call]:
    # The exporter meets them below autograd, where csrc/device/recurrent.cpp has no say. They cannot go in
    # `torch._decomp`: where `CI` is set, Inductor does not load if one of its fallbacks is there.
    missing = {op: cell for op, cell in _CELLS.items() if op not in onnx_registered_ops}
    return missing | original(onnx_registered_ops)
