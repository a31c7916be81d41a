"""Gradients of normalization layers."""

from collections.abc import Sequence

import torch

from ...graph import Value
from .. import dynamic
from .broadcasting import unbroadcast
from .rule import Gradients, Op, gradient


def _standardized(op: Op, dz: Value, axes: Sequence[int]) -> tuple[Value, Value]:
    """z = (x - mean) / deviation over `axes`, and the gradient of x given that of z."""
    # Squares overflow in half precision.
    wide = torch.promote_types(dz.dtype, torch.float32)
    x, dz = op.x.cast(wide), dz.cast(wide)

    def mean(value: Value) -> Value:
        return dynamic.mean(value, axes, keepdims=True)

    centered = x - mean(x)
    inverse = 1 / (mean(centered * centered) + op.attr("epsilon", 1e-5)).sqrt()
    z = centered * inverse
    return z.cast(op.x.dtype), ((dz - mean(dz) - z * mean(dz * z)) * inverse).cast(op.x.dtype)


@gradient("LayerNormalization")
def layer_normalization(op: Op, dy: Value) -> Gradients:
    axis, dims = op.attr("axis", -1), op.editor.dims(op.x)
    z, dx = _standardized(op, dy * op[1], range(axis, 0 if axis < 0 else op.rank(op.x)))
    return [
        dx,
        *(unbroadcast(op, d, op[i], [dims]) if op.needs(i) else None for i, d in ((1, dy * z), (2, dy))),
    ]


@gradient("BatchNormalization", "InstanceNormalization")
def channel_normalization(op: Op, dy: Value) -> Gradients:
    spatial = list(range(2, op.rank(op.x)))

    def per_channel(position: int) -> Value:
        return dynamic.reshape(op[position].cast(dy.dtype), -1, *[1] * len(spatial))

    def summed(value: Value, position: int) -> Value:
        return dynamic.total(value, [0, *spatial]).cast(op[position].dtype)

    dz = dy * per_channel(1)
    by_instance = op.node.op_type == "InstanceNormalization"
    if by_instance or op.attr("training_mode", len(op.node.output) > 1):
        z, dx = _standardized(op, dz, spatial if by_instance else [0, *spatial])
        return [dx, summed(dy * z, 1), summed(dy, 2)]
    inverse = 1 / (per_channel(4) + op.attr("epsilon", 1e-5)).sqrt()
    z, dx = (op.x - per_channel(3)) * inverse, dz * inverse
    return [dx, summed(dy * z, 1), summed(dy, 2), -summed(dx, 3), summed(dx * z * inverse, 4) * -0.5]


def normalize(dy: Value, x: Value, y: Value, order: float, axis: int) -> Value:
    """The gradient of y = x / norm(x), where `order` is 1 or 2. Where the norm is zero, y is x."""
    norm = dynamic.reduce(x, "ReduceL1" if order == 1 else "ReduceL2", [axis], keepdims=True)
    slope = x.g.op("Sign", x) if order == 1 else y
    return (dy - slope * dynamic.total(dy * y, [axis], keepdims=True)) / x.g.where(norm.eq(0), 1, norm)


@gradient("LpNormalization")
def lp_normalization(op: Op, dy: Value) -> Gradients:
    return [normalize(dy, op.x, op.y, op.attr("p", 2), op.attr("axis", -1))]


@gradient("RMSNormalization")
def rms_normalization(op: Op, dy: Value) -> Gradients:
    axis, wide = op.attr("axis", -1), torch.promote_types(dy.dtype, torch.float32)
    axes, x, dz = range(axis, 0 if axis < 0 else op.rank(op.x)), op.x.cast(wide), (dy * op[1]).cast(wide)
    inverse = 1 / (dynamic.mean(x * x, axes, keepdims=True) + op.attr("epsilon", 1e-5)).sqrt()
    z = x * inverse
    dx = (dz - z * dynamic.mean(dz * z, axes, keepdims=True)) * inverse
    return [dx.cast(op.x.dtype), unbroadcast(op, dy * z.cast(dy.dtype), op[1], [op.editor.dims(op.x)])]
