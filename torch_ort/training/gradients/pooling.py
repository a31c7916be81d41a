"""Gradients of pooling and resizing. Global pooling is among the reductions."""

from dataclasses import replace

import torch

from ...graph import Value
from .. import dynamic
from .indexing import scatter_flat
from .rule import Gradients, Op, gradient
from .windows import Window


@gradient("MaxPool")
def max_pool(op: Op, dy: Value) -> Gradients:
    if op.attr("storage_order"):
        raise NotImplementedError("its indices are in column-major order")
    window = Window.of(op)
    apart = all(stride >= extent for stride, extent in zip(window.strides, window.extents, strict=True))
    return [scatter_flat(dy, op.extra_output(1, torch.int64), op.x, distinct=apart)]


@gradient("AveragePool")
def average_pool(op: Op, dy: Value) -> Gradients:
    g, window = op.g, Window.of(op)
    ones = g.full([1, 1, *window.kernel], 1, dy.dtype)
    # Each window divides by the number of elements that it counts, which is smaller at the edges.
    rank, sizes, pads = len(window.kernel), dynamic.shape_of(op.x, window.axes), window.pads
    if op.attr("count_include_pad"):
        sizes, pads = sizes + g.ints(pads[:rank]) + g.ints(pads[rank:]), [0] * len(pads)
    counted = g.op("Expand", g.scalar(1, dy.dtype), dynamic.vector(dy, 1, 1, sizes))
    overhanging = pads[:rank] + [
        pad + stride - 1 for pad, stride in zip(pads[rank:], window.strides, strict=True)
    ]
    counts = window.crop(g.op("Conv", counted, ones, **replace(window, pads=overhanging).attrs), dy)
    return [dynamic.reshape_like(window.spread(window.planes(dy / counts), ones, op.x), op.x)]


@gradient("Resize")
def resize(op: Op, dy: Value) -> Gradients:
    """Resizing is linear along each axis, and resizing an identity matrix reveals the coefficients."""
    g, dims = op.g, op.dims(op.x)
    attrs = op.attrs
    if "axes" in attrs or attrs.get("keep_aspect_ratio_policy", "stretch") != "stretch":
        raise NotImplementedError("it has axes or keeps an aspect ratio")
    if attrs.get("coordinate_transformation_mode") == "tf_crop_and_resize":
        raise NotImplementedError("it crops")
    sizes, resized = op.optional(3), op.dims(op.y)
    for axis, size in enumerate(dims):
        if axis < 2 and size is not None and size == resized[axis]:
            continue
        count = dynamic.shape_of(op.x, [axis])
        identity = g.op("EyeLike", g.op("Expand", g.scalar(0, dy.dtype), dynamic.vector(dy, count, count)))
        if sizes is None:
            scale = dynamic.narrow(op[2], [0], axis, axis + 1)
            target = [g.concat([g.numbers([1], scale.dtype, [1]), scale], 0), None]
        else:
            target = [op.optional(2), dynamic.vector(dy, count, dynamic.narrow(sizes, [0], axis, axis + 1))]
        coefficients = g.op("Resize", identity, op.optional(1), *target, **attrs)
        order = list(range(len(dims)))
        order[axis], order[-1] = order[-1], order[axis]
        dy = g.op("MatMul", dy.permute(order), coefficients.permute([1, 0])).permute(order)
    return [dy]
