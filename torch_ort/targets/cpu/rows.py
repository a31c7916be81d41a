"""Kernels for sums, norms, softmax and rotary embedding."""

import torch

from ...graph import Value
from ...graph.shapes import wrap_dim
from ...passes.draft import Draft
from ...primitives.extremes import Extreme
from ...primitives.norms import (
    ChannelGradientSums,
    ChannelMoments,
    GroupNorm,
    GroupNormGradients,
    LayerNorm,
    LayerNormGradients,
    RmsNorm,
)
from ...primitives.rotary import RotaryEmbedding
from ...primitives.softmax import SafeSoftmax, Softmax, SoftmaxGradient
from ...primitives.sums import Sum, in_stored_order, reduced_shape
from .columns import extreme
from .kernels import Results, element_code, kernel, takes, with_optional_outputs


@takes(Sum)
def sums(graph: Draft, p: Sum) -> Value:
    def reduce(x: Value, axes: list[int], keepdim: bool) -> Value:
        result = (x.dtype, reduced_shape(x, axes, keepdim))
        return kernel("Sum", [x], [result], axes=axes, keepdims=int(keepdim), squares=int(p.squares))[0]

    return in_stored_order(reduce, p.x, p.axes, p.keepdim)


@takes(LayerNorm)
def layer_norm(graph: Draft, p: LayerNorm) -> Results:
    return None if p.x.is_empty else kernel("LayerNorm", p.operands, p.results(), epsilon=float(p.eps))


@takes(LayerNormGradients)
def layer_norm_gradients(graph: Draft, p: LayerNormGradients) -> Results:
    return None if p.x.is_empty else kernel("LayerNormBackward", p.operands, p.results())


@takes(GroupNorm)
def group_norm(graph: Draft, p: GroupNorm) -> Results:
    inputs = [*p.operands, graph.g.scalar(p.groups, torch.int64)]
    return None if p.x.is_empty else kernel("GroupNorm", inputs, p.results(), epsilon=float(p.eps))


@takes(GroupNormGradients)
def group_norm_gradients(graph: Draft, p: GroupNormGradients) -> Results:
    return None if p.x.is_empty else kernel("GroupNormBackward", p.operands, p.results())


@takes(RmsNorm)
def rms_norm(graph: Draft, p: RmsNorm) -> Results:
    inputs = [p.x, graph.g.scalar(p.eps, torch.float32), *p.operands[1:]]
    return with_optional_outputs(kernel("RMSNorm", inputs, p.results(), rounding=element_code(p.rounding)))


@takes(ChannelMoments)
def channel_moments(graph: Draft, p: ChannelMoments) -> Results:
    return None if p.x.is_empty else kernel("ChannelMoments", p.operands, p.results(), epsilon=float(p.eps))


@takes(ChannelGradientSums)
def channel_gradient_sums(graph: Draft, p: ChannelGradientSums) -> Results:
    return None if p.x.is_empty else kernel("ChannelGradientSums", p.operands, p.results())


@takes(Softmax)
def softmax(graph: Draft, p: Softmax) -> Results:
    """Ours is the one inside PlainAttention. ORT's loses subnormal results on some processors."""
    if p.dim == p.x.rank - 1:
        return kernel("Softmax", p.operands, p.results())
    if p.x.is_empty:
        return None
    powers = (p.x - extreme(graph, Extreme(p.x, [p.dim], largest=True, needs_nan=False))).exp()
    return powers / sums(graph, Sum(powers, [p.dim], keepdim=True, squares=False))


@takes(SafeSoftmax)
def safe_softmax(graph: Draft, p: SafeSoftmax) -> Results:
    return kernel("SafeSoftmax", p.operands, p.results())


@takes(SoftmaxGradient)
def softmax_gradient(graph: Draft, p: SoftmaxGradient) -> Results:
    is_last = wrap_dim(p.dim, p.y.rank) == p.y.rank - 1
    return kernel("SoftmaxBackward", p.operands, p.results()) if is_last else None


@takes(RotaryEmbedding)
def rotary_embedding(graph: Draft, p: RotaryEmbedding) -> Results:
    return kernel("RotaryEmbedding", p.operands, p.results(), rounding=element_code(p.rounding))
