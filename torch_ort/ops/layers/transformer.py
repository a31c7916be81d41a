"""The ops that nn.MultiheadAttention and nn.TransformerEncoderLayer call in evaluation mode."""

import math

import torch

from ...lower import Graph, Value, lowering, require, same, wrap_dim
from ...primitives.attention import head_product
from ...primitives.softmax import SoftmaxGradient, plain_softmax
from ...primitives.sums import mean
from ..pointwise.activations import gelu
from ..shared.checks import require_float, require_same_dtype
from .matrix import product
from .sample_norms import layer_norm

aten = torch.ops.aten

# PyTorch's codes for `mask_type`: a mask of (queries, keys), and one of (batch, keys).
ATTENTION_MASK, PADDING_MASK = range(2)


def _hidden(x: Value, mask: Value, mask_type: int | None) -> Value:
    """`mask` as truth values that broadcast against `x`."""
    shape = x.shape
    if mask.rank == 2 and x.rank == 4 and mask_type in (ATTENTION_MASK, PADDING_MASK):
        shape = (1, 1, *shape[2:]) if mask_type == ATTENTION_MASK else (shape[0], 1, 1, shape[3])
        fits = same(mask.shape, (shape[2 if mask_type == ATTENTION_MASK else 0], shape[3]))
    else:
        fits = same(mask.shape, shape)
    require(fits, f"a mask of size {list(mask.shape)} and type {mask_type} does not fit {list(x.shape)}")
    return mask.cast(torch.bool).reshape(shape)


@lowering(aten._masked_softmax, meta=False)
def masked_softmax(g: Graph, x: Value, mask: Value, dim: int | None, mask_type: int | None) -> Value:
    require_float(g)
    require(mask.dtype == torch.bool, "Mask should be a boolean tensor")
    dim = wrap_dim(-1 if dim is None else dim, x.rank)
    return x if x.is_empty else plain_softmax(g.where(_hidden(x, mask, mask_type), -math.inf, x), dim)


@lowering(aten._masked_softmax_backward, meta=False)
def masked_softmax_backward(g: Graph, grad: Value, y: Value, mask: Value, dim: int | None) -> Value:
    require_float(g)
    require(same(grad.shape, y.shape), "Output shape should match grad shape")
    hidden = _hidden(y, mask, None)
    grad, y = g.where(hidden, 0, grad), g.where(hidden, 0, y)
    return y if y.is_empty else SoftmaxGradient(grad, y, -1 if dim is None else dim).output


def _linear(g: Graph, x: Value, weight: Value, bias: Value) -> Value:
    require(
        weight.rank == 2 and same([*bias.shape, x.shape[-1]], weight.shape),
        f"a weight of size {list(weight.shape)} and a bias of size {list(bias.shape)} "
        f"do not fit an input of size {list(x.shape)}",
    )
    return product(g, x.flatten(0, -2), weight.transpose(), bias).reshape([*x.shape[:-1], weight.shape[0]])


@lowering(aten._native_multi_head_attention, meta=False)
def multi_head_attention(
    g: Graph,
    query: Value,
    key: Value,
    value: Value,
    width: int,
    heads: int,
    in_weight: Value,
    in_bias: Value,
    out_weight: Value,
    out_bias: Value,
    mask: Value | None,
    need_weights: bool,
    average_weights: bool,
    mask_type: int | None,
) -> tuple[Value, Value | None]:
    require_float(g)
    require_same_dtype(g, query, key, value, in_weight, in_bias, out_weight, out_bias)
    require(query.rank == 3, f"expected 3-D `query`, got {query.rank}-D tensor")
    batch, length, own_width = query.shape
    require(own_width == width, f"passed-in embed_dim {width} didn't match last dim of query {own_width}")
    shapes_match = same(key.shape, query.shape) and same(value.shape, query.shape)
    require(shapes_match, "expected `query`/`key`/`value` shapes to match")
    require(
        same(in_weight.shape, [3 * width, width]), "expected `qkv_weight` to be 3x embed_dim by embed_dim"
    )
    require(heads > 0 and width % heads == 0, "`embed_dim` must divide evenly by `num_heads`")
    if query.is_empty:
        return query, None

    def project(x: Value, part: int) -> Value:
        # Only a whole weight can be packed in advance, and equal inputs share the product.
        y = _linear(g, x.source("Identity"), in_weight, in_bias).narrow(2, part * width, width)
        return y.reshape([batch, length, heads, width // heads]).transpose(1, 2)

    scores = head_product(project(query, 0), project(key, 1), transpose=True) * (width // heads) ** -0.5
    if mask is not None:
        scores = g.where(_hidden(scores, mask, mask_type), -math.inf, scores)
    weights = plain_softmax(scores, -1)
    y = _linear(g, head_product(weights, project(value, 2)).transpose(1, 2).flatten(2), out_weight, out_bias)
    return y, None if not need_weights else mean(weights, [1]) if average_weights else weights


@lowering(aten._transformer_encoder_layer_fwd, meta=False)
def encoder_layer(
    g: Graph,
    x: Value,
    width: int,
    heads: int,
    in_weight: Value,
    in_bias: Value,
    out_weight: Value,
    out_bias: Value,
    use_gelu: bool,
    norm_first: bool,
    eps: float,
    first_scale: Value,
    first_shift: Value,
    second_scale: Value,
    second_shift: Value,
    up_weight: Value,
    up_bias: Value,
    down_weight: Value,
    down_bias: Value,
    mask: Value | None,
    mask_type: int | None,
) -> Value:
    require_same_dtype(g, x, up_weight, up_bias, down_weight, down_bias)
    if x.is_empty:
        return x

    def attend(x: Value) -> Value:
        projections = (in_weight, in_bias, out_weight, out_bias)
        return multi_head_attention(g, x, x, x, width, heads, *projections, mask, False, False, mask_type)[0]

    def feed_forward(x: Value) -> Value:
        x = _linear(g, x, up_weight, up_bias)
        return _linear(g, gelu(g, x, "none") if use_gelu else g.op("Relu", x), down_weight, down_bias)

    for block, scale, shift in (
        (attend, first_scale, first_shift),
        (feed_forward, second_scale, second_shift),
    ):
        if norm_first:
            x = x + block(layer_norm(g, x, (width,), scale, shift, eps)[0].value)
        else:
            x = layer_norm(g, x + block(x), (width,), scale, shift, eps)[0].value
    return x
