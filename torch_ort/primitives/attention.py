"""Attention on [batch, heads, length, width] tensors. Neighbouring heads of the query may share a key."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch

from ..graph import Builder, Int, Number, Primitive, Type, Value, smin, widened
from ..graph.shapes import same
from .elementary import rounded
from .matrix_products import batch_product
from .softmax import SafeSoftmax, plain_softmax
from .sums import total

BY_POSITION = [0, 2, 1, 3]
"""To and from [batch, length, heads, width], as projections leave heads and as all results here have them."""

# How far a NaN spreads under a causal mask: see kSpan in csrc/kernels/attention.cpp.
_SPAN = 512


def _by_position(x: Value) -> Type:
    return x.dtype, [x.shape[dim] for dim in BY_POSITION]


class Attention(Primitive):
    """`scaled_dot_product_attention`, and each query's logsumexp. A query that sees no key gives zeros."""

    query: Value
    key: Value
    value: Value
    mask: Value | None
    scale: Number
    is_causal: bool

    def results(self) -> list[Type]:
        return [_by_position(self.query), (widened(self.query.dtype), self.query.shape[:3])]

    def expand(self, g: Builder) -> list[Value]:
        ys, sums = [], []
        for part in _parts(self.query, self.key, self.value, self.mask, self.is_causal):
            weights, own_sums = SafeSoftmax(part.scores(g, self.scale)).outputs
            ys.append(head_product(weights, part.value))
            sums.append(own_sums)
        return [g.concat(ys, 2).permute(BY_POSITION), g.concat(sums, 2)]


class AttentionGradients(Primitive):
    """Those of the query, key and value of an `Attention` that gave `y` and `logsumexp`."""

    query: Value
    key: Value
    value: Value
    mask: Value | None
    scale: Number
    is_causal: bool
    grad: Value
    y: Value
    logsumexp: Value

    def results(self) -> list[Type]:
        return [_by_position(x) for x in (self.query, self.key, self.value)]

    def expand(self, g: Builder) -> list[Value]:
        parts = _parts(self.query, self.key, self.value, self.mask, self.is_causal)
        shares = [_part_gradients(g, part, self.grad, self.y, self.logsumexp, self.scale) for part in parts]
        by_query, by_key, by_value = zip(*shares, strict=True)
        gradients = g.concat(by_query, 2), _summed(g, by_key, self.key), _summed(g, by_value, self.value)
        return [gradient.permute(BY_POSITION) for gradient in gradients]


class PlainAttention(Primitive):
    """`softmax(query @ key.T * scale + mask) @ value`, in which a query that sees no key gives NaN."""

    query: Value
    key: Value
    value: Value
    mask: Value | None
    """Floats to add to the scores, or truth values that say which of them become `filler`."""
    scale: Number
    filler: Number
    rounding: torch.dtype
    """The dtype that the result of each step is rounded to."""

    def results(self) -> list[Type]:
        dtype, shape = _by_position(self.query)
        return [(dtype, [*shape[:3], self.value.shape[3]])]

    def expand(self, g: Builder) -> Value:
        scores = rounded(head_product(self.query, self.key, transpose=True), self.rounding)
        scores = rounded(scores * self.scale, self.rounding)
        if self.mask is not None and self.mask.is_float:
            scores = rounded(scores + self.mask, self.rounding)
        elif self.mask is not None:
            scores = rounded(g.where(self.mask, self.filler, scores), self.rounding)
        weights = rounded(plain_softmax(scores, -1), self.rounding)
        return head_product(weights, self.value).permute(BY_POSITION)


def _stacked(x: Value, heads: Int) -> Value:
    """[batch, all heads, rows, columns] as a batch of matrices, with the heads that share a key stacked."""
    batch, all_heads, rows, columns = x.shape
    return x.reshape([batch * heads, rows if heads is all_heads else all_heads // heads * rows, columns])


def head_product(a: Value, b: Value, transpose: bool = False) -> Value:
    """`a @ b` or `a @ b.T` for each head. Neighbouring heads of `a` may share one of `b`."""
    right = b.flatten(0, 1).transpose() if transpose else b.flatten(0, 1)
    return batch_product(_stacked(a, b.shape[1]), right).reshape([*a.shape[:3], right.shape[2]])


def _shared_gradient(a: Value, b: Value, like: Value) -> Value:
    """`a.T @ b`, summed over the heads that share each head of `like`."""
    heads = like.shape[1]
    return batch_product(_stacked(a, heads).transpose(), _stacked(b, heads)).reshape(like.shape)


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

    def scores(self, g: Builder, factor: Number) -> Value:
        if self.mask is None and not self.is_causal:  # This spares a pass over the scores.
            return head_product(self.query * factor, self.key, transpose=True)
        # As on the CPU, only a positive factor leaves a key hidden.
        scores = self.hide(head_product(self.query, self.key, transpose=True), -math.inf) * factor
        return scores if self.mask is None else scores + self.mask.source("Expand")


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
    g: Builder, part: _Part, grad: Value, y: Value, logsumexp: Value, factor: Number
) -> list[Value]:
    grad, y, logsumexp = map(part.rows_of, (grad, y, logsumexp))
    # Under its own name, the query would lead to the forward pass's scores, and keep them in memory.
    scores = part._replace(query=g.alias(part.query)).scores(g, factor)
    weights, expected = part.hide((scores - logsumexp.unsqueeze(3)).exp(), 0), total(grad * y, [3])
    slopes = weights * (head_product(grad, part.value, transpose=True) - expected.unsqueeze(3)) * factor
    return [
        head_product(slopes, part.key),
        _shared_gradient(slopes, part.query, part.key),
        _shared_gradient(weights, grad, part.value),
    ]


def _summed(g: Builder, shares: Sequence[Value], like: Value) -> Value:
    """The gradient of `like`, from shares that each cover its first keys."""

    def whole(share: Value) -> Value:
        if same(share.shape, like.shape):
            return share
        rest = [*like.shape[:2], like.shape[2] - share.shape[2], like.shape[3]]
        return g.concat([share, g.full(rest, 0, share.dtype)], 2)

    return sum(map(whole, shares[1:]), whole(shares[0]))
