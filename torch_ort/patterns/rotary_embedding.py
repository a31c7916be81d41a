"""Rotary embedding written out: `x * cos + rotate_half(x) * sin`."""

from ..graph import Value, holds
from ..graph.shapes import same
from ..passes.draft import Draft
from ..primitives.rotary import RotaryEmbedding
from .places import place_of
from .rewriting import rewrite
from .terms import node


@rewrite(lambda x, cos, sin, first, second, turned: x * cos + turned(node("Concat", -second, first)) * sin)
def rotary_embedding(
    graph: Draft, y: Value, x: Value, cos: Value, sin: Value, first: Value, second: Value, turned: Value
) -> Value | None:
    if not y.is_float or not all(v.rank and holds(v.shape[-1] == y.shape[-1]) for v in (cos, sin)):
        return None
    half = (*y.shape[:-1], y.shape[-1] // 2)
    shapes = (x, y.shape), (turned, y.shape), (first, half), (second, half)
    if not all(same(value.shape, shape) for value, shape in shapes) or not holds(y.numel > 0):
        return None
    whole = place_of(graph, x)
    starts = (first, whole.offset), (second, whole.offset + half[-1] * whole.strides[-1])
    if not all(place_of(graph, part).is_at(whole._replace(offset=start), half) for part, start in starts):
        return None
    cos, sin = (v.unsqueeze(*range(y.rank - v.rank)) for v in (cos, sin))
    return RotaryEmbedding(x, cos, sin, y.dtype).output
