"""Scaled dot product attention without dropout, and its gradients.

csrc/device/attention.cpp sends here what the CPU would give to its fused kernel; PyTorch composes the rest.
"""

import math

import torch

from ..lower import Graph, Int, Number, Out, Unsupported, Value, broadcast, holds, lowering, require, same
from ..lower.context import KERNEL_DOMAIN
from ._nn import require_same_dtype
from ._operands import require_float
from ._sums import total
from .matrix import batch_product
from .softmax import safe_softmax_rows

aten = torch.ops.aten

# With more scores than this for a head, they no longer stay in the cache, and their memory starts to count.
_MOST_SCORES_AT_ONCE = 2**16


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
    if mask is None and not is_causal:  # This spares a pass over the scores.
        return head_product(g, query * factor, key, transpose=True)
    scores = head_product(g, query, key, transpose=True) * factor
    if is_causal:
        rows, columns = (g.arange(n) for n in scores.shape[2:])
        scores = g.where(columns > rows.unsqueeze(1), -math.inf, scores)
    return scores if mask is None else scores + mask.source("Expand").cast(scores.dtype)


def _is_long(g: Graph, query: Value, key: Value) -> bool:
    """Whether to use our kernels, which take a few rows of scores at a time."""
    has_kernel = g.own_kernels and query.dtype == torch.float32
    return has_kernel and bool(query.shape[2] * key.shape[2] > _MOST_SCORES_AT_ONCE)


def _kernel_inputs(
    g: Graph, query: Value, key: Value, value: Value, mask: Value | None, factor: Number
) -> list[Value]:
    if mask is None:
        mask = g.numbers([], torch.float32, [0])
    else:
        mask = mask.source("Expand").cast(torch.float32)
        mask = mask.reshape([1] * (4 - mask.rank) + [*mask.shape])
        mask = mask.expand([*mask.shape[:3], key.shape[2]])
    return [query, key, value, mask, g.scalar(factor, torch.float32)]


def _join_heads(transposed: Value, like: Value) -> Value:
    """The gradient of a key or value, from the transposed share of each head of the query."""
    batch, heads, length, width = like.shape
    if not holds(transposed.shape[1] == heads):
        transposed = total(
            transposed.reshape([batch, heads, transposed.shape[1] // heads, width, length]), [2]
        )
    return transposed.transpose()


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
    factor = _factor(query, scale)
    weights, logsumexp = safe_softmax_rows(g, _scores(g, query, key, is_causal, mask, factor))
    y = head_product(g, weights, value)
    if _is_long(g, query, key):
        inputs = _kernel_inputs(g, query, key, value, mask, factor)
        y, logsumexp = g.kernel("Attention", inputs, [y, logsumexp], causal=int(is_causal))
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
    factor, logsumexp, expected = _factor(query, scale), logsumexp.cast(y.dtype), total(grad * y, [3])
    if _is_long(g, query, key):
        inputs = [*_kernel_inputs(g, query, key, value, mask, factor), grad, logsumexp, expected]
        share = (torch.float32, (*query.shape[:2], key.shape[3], key.shape[2]))
        results = [(torch.float32, query.shape), share, share]
        grad_query, *shares = g.node(
            "AttentionBackward", inputs, results, KERNEL_DOMAIN, causal=int(is_causal)
        )
        gradients = [grad_query, *map(_join_heads, shares, (key, value))]
    else:
        # Under its own name, the query would lead to the forward pass's scores, and keep them in memory.
        scores = _scores(g, g.alias(query), key, is_causal, mask, factor)
        weights = (scores - logsumexp.unsqueeze(3)).exp()
        grad_scores = (
            weights * (head_product(g, grad, value, transpose=True) - expected.unsqueeze(3)) * factor
        )
        gradients = [
            head_product(g, grad_scores, key),
            _shared_gradient(g, grad_scores, query, key),
            _shared_gradient(g, weights, grad, value),
        ]
    return [Out(gradient, order=[0, 2, 1, 3]) for gradient in gradients]
