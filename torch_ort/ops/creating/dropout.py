"""Dropout and its gradient."""

import torch

from ...graph.shapes import inverse
from ...lower import Graph, Number, Out, Value, lowering, require, select
from ..pointwise.arithmetic import mul
from ..shared.draws import chance

aten = torch.ops.aten


@lowering(aten.native_dropout, meta=False)
def native_dropout(g: Graph, x: Value, p: Number, train: bool | None) -> list[Out]:
    order = g.order_of(x)
    if train is False or x.is_empty:
        return [Out(x, order=order), Out(g.full(x.shape, True, torch.bool), order=order)]
    require((p >= 0) & (p <= 1), f"dropout probability has to be between 0 and 1, but got {p}")
    require(x.is_float, f"result type Float can't be cast to the desired output type {x.dtype}")
    x = x.permute(order)
    keep = chance(g, x.shape, 1 - p)
    kept = x * keep.cast(x.dtype) * select(p == 1, 0.0, 1 / (1 - p))
    return [Out(value.permute(inverse(order)), order=order) for value in (kept, keep)]


@lowering(aten.native_dropout_backward, elementwise=True)
def native_dropout_backward(g: Graph, grad: Value, mask: Value, scale: Number) -> Value:
    kept = mul(g, grad, mask)
    return kept.cast(torch.promote_types(kept.dtype, torch.float32)) * scale
