"""Scaled dot product attention without dropout, and its gradients.

csrc/device/attention.cpp sends here what the CPU would give to its fused kernel; PyTorch composes the rest.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch

from ..graph.shapes import Shape, inverse
from ..lower import (
    Graph,
    Int,
    Number,
    Out,
    Unsupported,
    Value,
    broadcast,
    holds,
    lowering,
    require,
    same,
    smin,
)
from ..lower.context import KERNEL_DOMAIN
from ._nn import require_same_dtype
from ._operands import require_float
from ._sums import total
from .matrix import batch_product
from .softmax import safe_softmax_rows

aten = torch.ops.aten

_NATURAL = [0, 1, 2, 3]
# Its own inverse: [batch, length, heads, width], as projections leave them.
_BY_POSITION = [0, 2, 1, 3]
# How far a NaN spreads under a causal mask: see kSpan in csrc/kernels/attention.cpp.
_SPAN = 512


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


class _Part(NamedTuple):
    """Some neighbouring queries, and the keys that they reach."""

    first: int
    query: Value
    key: Value
    value: Value
    mask: Value | None
    is_causal: bool

    def rows_of(self, x: Value) -> Value:
        return x.slice(2, self.first, self.first + self.query.shape[2])

    def hide(self, scores: Value, filler: float) -> Value:
        if not self.is_causal:
            return scores
        g = scores.g
        rows, columns = (g.arange(n) for n in scores.shape[2:])
        return g.where(columns > (rows + self.first).unsqueeze(1), filler, scores)

    def scores(self, g: Graph, factor: Number) -> Value:
        if self.mask is None and not self.is_causal:  # This spares a pass over the scores.
            return head_product(g, self.query * factor, self.key, transpose=True)
        # As on the CPU, only a positive factor leaves a key hidden.
        scores = self.hide(head_product(g, self.query, self.key, transpose=True), -math.inf) * factor
        return scores if self.mask is None else scores + self.mask.source("Expand").cast(scores.dtype)


def _parts(query: Value, key: Value, value: Value, mask: Value | None, is_causal: bool) -> Iterator[_Part]:
    length, key_length = query.shape[2], key.shape[2]
    if not is_causal or key_length <= _SPAN:
        yield _Part(0, query, key, value, mask, is_causal)
        return
    for first in range(0, int((length + _SPAN - 1) // _SPAN) * _SPAN, _SPAN):
        end, reach = smin(first + _SPAN, length), smin(first + _SPAN, key_length)
        own_mask = None
        if mask is not None:
            own_mask = mask.expand([*query.shape[:3], key_length]).slice(2, first, end).slice(3, 0, reach)
        yield _Part(
            first,
            query.slice(2, first, end),
            key.slice(2, 0, reach),
            value.slice(2, 0, reach),
            own_mask,
            True,
        )


def _part_gradients(
    g: Graph, part: _Part, grad: Value, y: Value, logsumexp: Value, factor: Number
) -> list[Value]:
    grad, y, logsumexp = map(part.rows_of, (grad, y, logsumexp))
    # Under its own name, the query would lead to the forward pass's scores, and keep them in memory.
    scores = part._replace(query=g.alias(part.query)).scores(g, factor)
    weights, expected = part.hide((scores - logsumexp.unsqueeze(3)).exp(), 0), total(grad * y, [3])
    slopes = weights * (head_product(g, grad, part.value, transpose=True) - expected.unsqueeze(3)) * factor
    return [
        head_product(g, slopes, part.key),
        _shared_gradient(g, slopes, part.query, part.key),
        _shared_gradient(g, weights, grad, part.value),
    ]


def _summed(g: Graph, shares: Sequence[Value], like: Value) -> Value:
    """The gradient of `like`, from shares that each cover its first keys."""

    def whole(share: Value) -> Value:
        if same(share.shape, like.shape):
            return share
        rest = [*like.shape[:2], like.shape[2] - share.shape[2], like.shape[3]]
        return g.concat([share, g.full(rest, 0, share.dtype)], 2)

    return sum(map(whole, shares[1:]), whole(shares[0]))


def _suits_kernel(g: Graph, query: Value) -> bool:
    """Our kernels repack the keys and values, which a single query does not repay."""
    return g.own_kernels and query.dtype == torch.float32 and bool(query.shape[2] > 1)


def _order_in_place(x: Value) -> list[int]:
    """The order of dims in which the kernels read `x` with no Transpose, if its rows are whole."""
    node = x.made_by("Transpose")
    return inverse(node.attrs["perm"]) if node and node.attrs["perm"][3] == 3 else _NATURAL


def _run_kernel(
    g: Graph,
    op: str,
    tensors: Sequence[Value],
    mask: Value | None,
    factor: Number,
    vectors: Sequence[Value],
    shapes: Sequence[Shape],
    is_causal: bool,
) -> list[Value]:
    """See csrc/kernels/attention.cpp. `tensors` begin with the query, key and value."""
    if mask is None:
        mask = g.numbers([], torch.float32, [0])
    else:
        mask = mask.source("Expand").cast(torch.float32)
        mask = mask.reshape([1] * (4 - mask.rank) + [*mask.shape])
        mask = mask.expand([*mask.shape[:3], tensors[1].shape[2]])
    orders = [_order_in_place(x) for x in tensors]
    inputs = [*map(Value.permute, tensors, orders), *vectors, mask, g.scalar(factor, torch.float32)]
    results = [(torch.float32, shape) for shape in shapes]
    dims = [dim for order in orders for dim in order]
    return g.node(op, inputs, results, KERNEL_DOMAIN, causal=int(is_causal), orders=dims)


def _by_position(query: Value, like: Value) -> Shape:
    return query.shape[0], like.shape[2], query.shape[1], query.shape[3]


def _join_heads(shares: Value, like: Value) -> Value:
    """The gradient of `like`, from the share of each head of the query."""
    batch, heads, length, width = like.shape
    if not holds(shares.shape[2] == heads):
        shares = total(shares.reshape([batch, length, heads, shares.shape[2] // heads, width]), [3])
    return shares.permute(_BY_POSITION)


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
    if _suits_kernel(g, query):
        shapes = [_by_position(query, query), query.shape[:3]]
        y, logsumexp = _run_kernel(g, "Attention", [query, key, value], mask, factor, [], shapes, is_causal)
        y = y.permute(_BY_POSITION)
    else:
        ys, sums = [], []
        for part in _parts(query, key, value, mask, is_causal):
            weights, own_sums = safe_softmax_rows(g, part.scores(g, factor))
            ys.append(head_product(g, weights, part.value))
            sums.append(own_sums)
        y, logsumexp = g.concat(ys, 2), g.concat(sums, 2)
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
    factor, logsumexp = _factor(query, scale), logsumexp.cast(y.dtype)
    if _suits_kernel(g, query):
        operands = [query, key, value]
        shapes = [_by_position(query, x) for x in operands]
        tensors = [*operands, grad, y]
        shares = _run_kernel(g, "AttentionBackward", tensors, mask, factor, [logsumexp], shapes, is_causal)
        gradients = list(map(_join_heads, shares, operands))
    else:
        parts = _parts(query, key, value, mask, is_causal)
        by_query, by_key, by_value = zip(
            *[_part_gradients(g, part, grad, y, logsumexp, factor) for part in parts], strict=True
        )
        gradients = [g.concat(by_query, 2), _summed(g, by_key, key), _summed(g, by_value, value)]
    return [Out(gradient, order=_BY_POSITION) for gradient in gradients]
