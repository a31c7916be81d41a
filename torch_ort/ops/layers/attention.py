"""Scaled dot product attention without dropout, and its gradients.

csrc/device/attention.cpp sends here what the CPU would give to its fused kernel; PyTorch composes the rest.
"""

from collections.abc import Sequence

import torch

from ...lower import Graph, Number, Out, Unsupported, Value, broadcast, lowering, require, same
from ...primitives.attention import BY_POSITION, Attention, AttentionGradients
from ..shared.checks import require_float, require_same_dtype

aten = torch.ops.aten


def _check(g: Graph, query: Value, key: Value, value: Value, dropout: float, mask: Value | None) -> None:
    name = "scaled_dot_product_attention"
    require_float(g)
    require_same_dtype(g, query, key, value)
    require(query.rank == key.rank == value.rank == 4, f"{name}: expected inputs of shape (B, H, T, K)")
    require(dropout == 0, f"{name}: the fused form does not support dropout > 0")
    if query.is_empty or key.is_empty or value.is_empty:
        raise Unsupported
    batch, heads, length, width = query.shape
    sizes = f"query {list(query.shape)}, key {list(key.shape)} and value {list(value.shape)}"
    for x in (key, value):
        fits = same(x.shape, [batch, x.shape[1], key.shape[2], width]) and heads % x.shape[1] == 0
        require(fits, f"{name}: the sizes of {sizes} do not match")
    if mask is not None:
        require(mask.is_float, f"{name}: expected a mask of floats, but got {mask.dtype}")
        scores = (batch, heads, length, key.shape[2])
        fits = same(broadcast(scores, mask.shape), scores)
        require(fits, f"{name}: a mask of size {list(mask.shape)} does not fit {sizes}")


def _cast(mask: Value | None, query: Value) -> Value | None:
    return None if mask is None else mask.source("Expand").cast(query.dtype)


def _factor(query: Value, scale: Number | None) -> Number:
    return query.shape[3] ** -0.5 if scale is None else scale


@lowering(aten._scaled_dot_product_flash_attention_for_cpu, meta=False)
def attention(
    g: Graph,
    query: Value,
    key: Value,
    value: Value,
    dropout: float,
    is_causal: bool,
    mask: Value | None,
    scale: Number | None,
) -> list[Out]:
    _check(g, query, key, value, dropout, mask)
    y, logsumexp = Attention(query, key, value, _cast(mask, query), _factor(query, scale), is_causal).outputs
    return [Out(y.permute(BY_POSITION), order=g.order_of(query)), Out(logsumexp, logsumexp.dtype)]


@lowering(aten._scaled_dot_product_flash_attention_for_cpu_backward, meta=False)
def attention_backward(
    g: Graph,
    grad: Value | None,
    query: Value,
    key: Value,
    value: Value,
    y: Value,
    logsumexp: Value,
    dropout: float,
    is_causal: bool,
    mask: Value | None,
    scale: Number | None,
) -> Sequence[Out | None]:
    if grad is None:  # Autograd checks for this before other ops, and leaves it to this one.
        return [None] * 3
    _check(g, query, key, value, dropout, mask)
    require_same_dtype(g, query, grad, y)
    fits = same(grad.shape, query.shape) and same(y.shape, query.shape) and same(logsumexp.shape, y.shape[:3])
    require(fits, f"{g.op_name}: the gradient, output and logsumexp do not match the query")
    factor, logsumexp = _factor(query, scale), logsumexp.cast(y.dtype)
    gradients = AttentionGradients(
        query, key, value, _cast(mask, query), factor, is_causal, grad, y, logsumexp
    ).outputs
    return [Out(gradient.permute(BY_POSITION), order=BY_POSITION) for gradient in gradients]
