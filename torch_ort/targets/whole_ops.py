"""Norms and attention as the single nodes that providers have fused kernels for."""

import math
from collections.abc import Sequence

import torch

from ..graph import HALVES, Primitive, Value, holds
from ..graph.shapes import same
from ..graph.symbols import fix
from ..passes.draft import Draft
from ..primitives.attention import BY_POSITION, Attention, PlainAttention
from ..primitives.elementary import rounded
from ..primitives.norms import LayerNorm, RmsNorm
from ..primitives.sums import any_of


def only_first_is_used(graph: Draft, primitive: Primitive) -> bool:
    """In inference nothing reads the statistics that a backward pass would."""
    return not any(map(graph.is_used, graph.results_of(primitive)[1:]))


def layer_norm(graph: Draft, p: LayerNorm) -> Sequence[Value] | None:
    if p.x.dtype == torch.float64 or p.x.is_empty:  # Its statistics are float32.
        return None
    row, statistic = p.x.shape[-1:], (torch.float32, (*p.x.shape[:-1], 1))
    inputs = [p.x, p.weight.expand(row), p.bias.expand(row)]
    y, *statistics = graph.g.node(
        "LayerNormalization", inputs, [p.results()[0], statistic, statistic], epsilon=float(p.eps)
    )
    assert y.node is not None
    y.node.has_optional_outputs = True
    return [y, *(value.squeeze(-1) for value in statistics)]


def rms_norm(graph: Draft, p: RmsNorm) -> Sequence[Value] | None:
    if p.x.dtype != torch.float32 or p.x.is_empty:
        return None
    g, row = graph.g, p.x.shape[-1:]

    def normalized(weight: Value) -> list[Value]:
        types = [(p.x.dtype, p.x.shape), p.results()[1]]
        return g.node("SimplifiedLayerNormalization", [p.x, weight], types, epsilon=float(p.eps))

    plain, rstd = normalized(g.full(row, 1, p.x.dtype))
    if p.weight is None:
        return [plain, rstd]
    normal = rounded(plain, p.rounding).cast(p.weight.dtype)
    is_whole = p.rounding == p.weight.dtype == torch.float32 and same(p.weight.shape, row)
    if is_whole and only_first_is_used(graph, p):
        return [*normalized(p.weight), normal]
    return [p.weight * normal, rstd, normal]


def attention(graph: Draft, p: Attention) -> Sequence[Value] | None:
    """The kernel gives no logsumexp, and aligns a causal mask with the last key, not the first."""
    if not only_first_is_used(graph, p) or not holds(p.scale > 0):
        return None
    if p.is_causal and (p.mask is not None or not holds(p.query.shape[2] == p.key.shape[2])):
        return None
    y = _multi_head(p.query, p.key, p.value, p.mask, float(p.scale), p.is_causal)
    if p.mask is not None:
        y = graph.g.where(sees_a_key(p.mask).permute(BY_POSITION), y, 0)
    return [y, graph.results_of(p)[1]]


def attention_by_softmax(graph: Draft, p: Attention) -> Sequence[Value] | None:
    """Two products around a plain Softmax, which a provider that compiles knows for attention."""
    if not only_first_is_used(graph, p) or not same(p.query.shape[:2], p.key.shape[:2]):
        return None
    if not holds(p.scale > 0) or (p.is_causal and p.mask is not None):
        return None
    # OpenVINO's compiler crashes on a mask that follows the last Transpose.
    if any(user.op not in ("Reshape", "Transpose") for user in graph.users(graph.results_of(p)[0])):
        return None
    g, scores = graph.g, p.query @ p.key.transpose() * p.scale
    if p.is_causal:
        rows, columns = (g.arange(n) for n in scores.shape[2:])
        scores = g.where(columns <= rows.unsqueeze(1), scores, -math.inf)
    elif p.mask is not None:
        scores += four_dims(p.mask)
    y = g.op("Softmax", scores, axis=3) @ p.value
    if p.mask is not None:
        y = g.where(sees_a_key(p.mask), y, 0)
    return [y.permute(BY_POSITION), graph.results_of(p)[1]]


def plain_attention(graph: Draft, p: PlainAttention) -> Value | None:
    """In 16 bits the ops round after each step, and a mask of their lowest number then hides the scores."""
    if p.rounding in HALVES or (p.mask is not None and not p.mask.is_float) or not holds(p.scale > 0):
        return None
    if p.query.dtype != torch.float32 or not holds(p.query.shape[3] == p.value.shape[3]):
        return None
    return _multi_head(p.query, p.key, p.value, p.mask, float(p.scale), is_causal=False)


def sees_a_key(mask: Value) -> Value:
    """For each query, in four dims."""
    return any_of(four_dims(mask).cast(torch.float32).ne(-math.inf), [3], keepdim=True)


def four_dims(mask: Value) -> Value:
    mask = mask.source("Expand")
    return mask.reshape([1] * (4 - mask.rank) + [*mask.shape])


def _multi_head(
    query: Value, key: Value, value: Value, mask: Value | None, scale: float, is_causal: bool
) -> Value:
    (batch, heads, length, width), key_length = query.shape, key.shape[2]
    (count,) = fix(heads)

    def by_position(x: Value) -> Value:
        own = x.shape[1]
        x = x.permute(BY_POSITION)
        if own != heads:
            x = x.unsqueeze(3).expand([batch, x.shape[1], own, heads // own, width])
        return x.reshape([batch, x.shape[1], heads * width])

    inputs: list[Value | None] = [by_position(x) for x in (query, key, value)]
    if mask is not None:
        mask = four_dims(mask)
        inputs += [None, None, mask.expand([*mask.shape[:2], length, key_length])]
    types = [(query.dtype, [batch, length, heads * width])]
    (y,) = query.g.node(
        "MultiHeadAttention",
        inputs,
        types,
        "com.microsoft",
        num_heads=count,
        scale=scale,
        unidirectional=int(is_causal),
    )
    return y.reshape([batch, length, heads, width])
