"""Attention written out: `softmax(q @ k.T * scale + mask) @ v`.

The scale may be a divisor or absent, and the mask a `masked_fill`, a `where` or absent.
"""

from collections.abc import Callable, Sequence

from ..graph import Int, Number, Value, holds, widened
from ..graph.shapes import same, volume
from ..passes.draft import Draft
from ..primitives.attention import BY_POSITION, Attention, PlainAttention
from ..primitives.indices import Choose
from ..primitives.matrix_products import BatchProduct, Linear
from ..primitives.softmax import Softmax
from .rewriting import rewrite
from .terms import Hole, Term, either, node, optional

# Between these, a divisor's reciprocal is a normal float32.
_DIVISORS = (2.0**-100, 2.0**100)


def _product(a: Term, b: Term) -> Term:
    return either(node(BatchProduct, a, b), node(Linear, a, b))


def _in_float32(step: Callable[[Term], Term], x: Term) -> Term:
    """On 16-bit floats, a step with a Python number is between two casts."""
    return optional("Cast", step(optional("Cast", x)))


def _formula(
    query: Hole,
    keys: Hole,
    value: Hole,
    scale: Hole,
    divisor: Hole,
    scaled: Hole,
    mask: Hole,
    shown: Hole,
    filler: Hole,
    masked: Hole,
    weights: Hole,
) -> Term:
    # `matmul` joins the batch dims of its operands, and parts those of its result again.
    raw = optional("Reshape", _product(query, keys))
    scores = scaled(either(_in_float32(lambda x: either(x * scale, x / divisor), raw), raw))
    filled = _in_float32(
        lambda x: either(node(Choose, mask, filler, x), node(Choose, shown, x, filler)), scores
    )
    softmax = _in_float32(lambda x: weights(node(Softmax, x)), masked(either(scores + mask, filled, scores)))
    return _product(optional("Reshape", softmax), value)


@rewrite(_formula)
def attention(
    graph: Draft,
    y: Value,
    query: Value,
    keys: Value,
    value: Value,
    scale: Value | None,
    divisor: Value | None,
    scaled: Value,
    mask: Value | None,
    shown: Value | None,
    filler: Value | None,
    masked: Value,
    weights: Value,
) -> Value | None:
    # Each step must compute in at least the dtype of the result, and round to that.
    dtype, shape = y.dtype, weights.shape
    if not y.is_float or any(v.dtype != dtype for v in (query, scaled, masked)):
        return None
    if any(
        v.dtype not in (dtype, widened(dtype)) for v in (scale, divisor, filler, weights) if v is not None
    ):
        return None
    # The reshapes must leave each matrix whole, and the mask must not add to their number.
    softmax, matrix = weights.primitive(Softmax), (query.shape[-2], keys.shape[-1])
    if softmax is None or softmax.dim != weights.rank - 1 or not same(scaled.shape, shape):
        return None
    if not same(shape[-2:], matrix) or not same((y.shape[-2], value.shape[-2]), matrix):
        return None
    mask = mask if shown is None else ~shown
    factor, fill = _factor(scale, divisor), (0,) if filler is None else filler.numbers
    if factor is None or fill is None or len(fill) != 1 or (mask is not None and weights.rank > 4):
        return None
    lead = volume(shape[:-3]), volume(shape[-3:-2])
    query, key, value = _as_heads(query, lead), _as_heads(keys, lead).transpose(), _as_heads(value, lead)
    key, value = _without_repeats(key, value)
    heads = PlainAttention(query, key, value, mask, factor, fill[0], dtype).output
    return heads.permute(BY_POSITION).reshape(y.shape)


def _factor(scale: Value | None, divisor: Value | None) -> Number | None:
    if divisor is None:
        return 1.0 if scale is None else scale.number
    number = divisor.number
    return (
        1 / number
        if number is not None and holds((number > _DIVISORS[0]) & (number < _DIVISORS[1]))
        else None
    )


def _as_heads(matrices: Value, lead: Sequence[Int]) -> Value:
    """With the two dims `lead` in place of its batch, and not copied where `matmul` had to."""
    moved = matrices.made_by("Transpose")
    if moved and moved.attrs["perm"] in ([1, 0], [0, 2, 1]):
        return _as_heads(moved.operands[0], lead).transpose()
    return matrices.reshape([*lead, *matrices.shape[-2:]])


@rewrite(lambda: node(Attention, ...))
def shared_heads(graph: Draft, y: Value) -> dict[Value, Value] | None:
    """Keys and values that were repeated for groups of queries are read once."""
    found, p = y.node, y.primitive(Attention)
    if found is None or p is None:
        return None
    key, value = _without_repeats(p.key, p.value)
    if key is p.key:
        return None
    results = Attention(p.query, key, value, p.mask, p.scale, p.is_causal).outputs
    return dict(zip(found.outputs, results, strict=True))


def _without_repeats(key: Value, value: Value) -> tuple[Value, Value]:
    keys, values = _single_heads(key), _single_heads(value)
    if keys is None or values is None or not holds(keys.shape[1] == values.shape[1]):
        return key, value
    return keys, values


def _single_heads(x: Value) -> Value | None:
    """Each head once, if `x` repeats its heads for groups of queries."""
    if (one := x.source("Expand")) is not x and same(one.shape, [x.shape[0], 1, *x.shape[2:]]):
        return one
    repeated = x.source("Reshape")
    if repeated.rank != 5 or not repeated.made_by("Expand"):
        return None
    single, (batch, heads, _, length, width) = repeated.source("Expand"), repeated.shape
    if same(single.shape, [batch, heads, 1, length, width]) and same(
        [x.shape[0], *x.shape[2:]], [batch, length, width]
    ):
        return single.squeeze(2)
    return None
