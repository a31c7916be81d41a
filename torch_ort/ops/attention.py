"""Scaled dot product attention without dropout, and its gradients.

csrc/device/attention.cpp sends here what the CPU would give to its fused kernel; PyTorch composes the rest.
"""

import math

import torch

from ..lower import Graph, Int, Number, Out, Unsupported, Value, broadcast, lowering, require, same
from ._nn import require_same_dtype
from ._operands import require_float
from ._sums import total
from .matrix import batch_product
from .softmax import safe_softmax_rows

aten = torch.ops.aten


def _stacked(x: Value, heads: Int) -> Value:
    """[batch, all heads, rows, columns] as a batch of matrices, with the heads that share a key stacked."""
    batch, all_heads, rows, columns = x.shape
    return x.reshape([batch * heads, rows if heads is all_heads else all_heads // heads * rows, columns])


def head_product(g: Graph, a: Value, b: Value, transpose: bool = False) -> Value:
    """`a @ b` or `a @ b.T` for each head. Neighbouring heads of `a` may share one of `b`."""
    right = b.flatten(0, 1).transpose() if transpose else b.flatten(0, 1)
    return batch_product(g, _stacked(a, b.shape[1]), right).reshape([*a.shape[:3], right.shape[2]])


def _shared_gradient(g: Graph, a: Value, b: Value, like: Value) -> Value:
    """`a.T @ b`, summed over the heads that share each head of `like`."""
    heads = like.shape[1]
    return batch_product(g, _stacked(a, heads).transpose(), _stacked(b, heads)).reshape(like.shape)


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


def _factor(query: Value, scale: Number | None) -> Number:
    return query.shape[3] ** -0.5 if scale is None else scale


def _scores(g: Graph, query: Value, key: Value, is_causal: bool, mask: Value | None, factor: Number) -> Value:
    scores = head_product(g, query, key, transpose=True) * factor
    if is_causal:
        rows, columns = (g.arange(n) for n in scores.shape[2:])
        scores = g.where(columns > rows.unsqueeze(1), -math.inf, scores)
    return scores if mask is None else scores + mask.source("Expand").cast(scores.dtype)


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
    weights, logsumexp = safe_softmax_rows(g, _scores(g, query, key, is_causal, mask, _factor(query, scale)))
    y = head_product(g, weights, value)
    return [Out(y, order=g.order_of(query)), Out(logsumexp, logsumexp.dtype)]


@lowering(aten._scaled_dot_product_flash_attention_for_cpu_backward, meta=False)
def attention_backward(
    g: Graph,
    grad: Value,
    query: Value,
    key: Value,
    value: Value,
    y: Value,
    logsumexp: Value,
    dropout: float,
    is_causal: bool,
    mask: Value | None,
    scale: Number | None,
) -> list[Out]:
    _check(g, query, key, value, dropout, mask)
    require_same_dtype(g, query, grad, y)
    fits = same(grad.shape, query.shape) and same(y.shape, query.shape) and same(logsumexp.shape, y.shape[:3])
    require(fits, f"{g.op_name}: the gradient, output and logsumexp do not match the query")
    factor = _factor(query, scale)
    weights = (_scores(g, query, key, is_causal, mask, factor) - logsumexp.cast(y.dtype).unsqueeze(3)).exp()
    grad_weights = head_product(g, grad, value, transpose=True)
    grad_scores = weights * (grad_weights - total(grad * y, [3], keepdim=True)) * factor
    return [
        Out(head_product(g, grad_scores, key), order=g.order_of(query)),
        Out(_shared_gradient(g, grad_scores, query, key), order=g.order_of(key)),
        Out(_shared_gradient(g, weights, grad, value), order=g.order_of(value)),
    ]
