"""Operations on values whose sizes are known only when the graph runs, at any opset."""

from collections.abc import Sequence

import torch

from ..graph import Value

END = 2**63 - 1
"""Where a slice stops that runs to the end."""


def shape_of(x: Value, axes: Sequence[int] | None = None) -> Value:
    """The sizes of `x`, or those along `axes`, as a vector."""
    g = x.g
    if x.has_shape:
        return g.ints(x.shape if axes is None else [x.shape[axis] for axis in axes])
    shape = g.op("Shape", x, dtype=torch.int64)
    return shape if axes is None else g.op("Gather", shape, g.ints(axes))


def size_of(x: Value, dtype: torch.dtype = torch.int64) -> Value:
    """The number of elements in `x`."""
    return x.g.scalar(x.numel, dtype) if x.has_shape else x.g.op("Size", x, dtype=torch.int64).cast(dtype)


def vector(like: Value, *parts: Value | int) -> Value:
    """Joins integers, and vectors of them, in the graph of `like`."""
    g = like.g
    if all(isinstance(part, int) for part in parts):
        return g.ints([part for part in parts if isinstance(part, int)])
    return g.concat([part if isinstance(part, Value) else g.ints([part]) for part in parts], 0)


def reshape(x: Value, *parts: Value | int) -> Value:
    """ONNX's Reshape to the joined `parts`: -1 is inferred, and 0 copies a size."""
    return x.g.op("Reshape", x, vector(x, *parts))


def reshape_like(x: Value, like: Value) -> Value:
    if like.has_shape:
        return x.reshape(like.shape)
    return x.g.op("Reshape", x, shape_of(like), allowzero=1 if x.g.opset >= 14 else None)


def expand_like(x: Value, like: Value) -> Value:
    return x.g.op("Expand", x, shape_of(like), shape=like.shape if like.has_shape else None)


def full_like(like: Value, number: float) -> Value:
    return expand_like(like.g.scalar(number, like.dtype), like)


def unsqueeze(x: Value, axes: Sequence[int]) -> Value:
    if x.g.opset < 13:
        return x.g.op("Unsqueeze", x, axes=list(axes))
    return x.g.op("Unsqueeze", x, x.g.ints(axes))


def narrow(x: Value, axes: Sequence[int], starts: Value | int, ends: Value | int) -> Value:
    """ONNX's Slice."""
    return x.g.op("Slice", x, vector(x, starts), vector(x, ends), x.g.ints(axes))


def reduce(x: Value, op: str, axes: Sequence[int] | None = None, keepdims: bool = False) -> Value:
    """An ONNX Reduce op over `axes`: all of them if None, none if empty."""
    g = x.g
    if x.has_shape:
        return x.reduce(op, axes, keepdims)
    if axes is None:
        return g.op(op, x, shape=None if keepdims else (), keepdims=int(keepdims))
    if not axes:
        return x
    if g.opset < (13 if op == "ReduceSum" else 18):
        return g.op(op, x, axes=list(axes), keepdims=int(keepdims))
    return g.op(op, x, g.ints(axes), keepdims=int(keepdims))


def total(x: Value, axes: Sequence[int] | None = None, keepdims: bool = False) -> Value:
    return reduce(x, "ReduceSum", axes, keepdims)


def mean(x: Value, axes: Sequence[int] | None = None, keepdims: bool = False) -> Value:
    return reduce(x, "ReduceMean", axes, keepdims)


def clip(x: Value, low: float | None, high: float | None) -> Value:
    return x.g.op("Clip", x, low, high)
