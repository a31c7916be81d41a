"""Sums and means that stay accurate however long they are, and exact for integers."""

from collections.abc import Callable, Sequence

import torch

from ..graph import Builder, Int, Primitive, Type, Value, holds
from ..graph.shapes import volume, wrap_dim

Dims = Sequence[int] | None
"""All dims if None, none if empty."""

_WHOLE_IN_FLOAT32 = 2**24
_LONGEST_STAGE, _BLOCK = 1024, 128


def axes_of(x: Value, dims: Dims) -> list[int]:
    """`dims` of `x`, counted from the front and sorted."""
    return sorted({wrap_dim(d, x.rank) for d in (range(x.rank) if dims is None else dims)})[: x.rank]


def count(x: Value, dims: Dims = None) -> Int:
    """How many elements of `x` go into each result of a reduction over `dims`."""
    return volume([x.shape[d] for d in axes_of(x, dims)])


def reduced_shape(x: Value, dims: Dims, keepdim: bool) -> list[Int]:
    axes = axes_of(x, dims)
    return [1 if d in axes else n for d, n in enumerate(x.shape) if keepdim or d not in axes]


def as_rows(x: Value, dims: Dims) -> Value:
    """`x` as a matrix with a row for each result of a reduction over `dims`."""
    axes = axes_of(x, dims)
    kept = [d for d in range(x.rank) if d not in axes]
    return x.permute(kept + axes).reshape((count(x, kept), count(x, axes)))


def in_stored_order(
    reduce: Callable[[Value, list[int], bool], Value], x: Value, dims: Dims, keepdim: bool
) -> Value:
    """`reduce(x, axes, keepdim)`, with a permuted `x` reduced as it lies, so that only the result moves."""
    axes, node = axes_of(x, dims), x.made_by("Transpose")
    if node is None:
        return reduce(x, axes, keepdim)
    order = node.attrs["perm"]
    kept = [order[d] for d in range(x.rank) if d not in axes]
    y = reduce(node.operands[0], sorted(order[d] for d in axes), False)
    return y.permute([sorted(kept).index(d) for d in kept]).reshape(reduced_shape(x, axes, keepdim))


class Sum(Primitive):
    """Of the floats `x`, or their squares, over the sorted `axes`. Neither is empty."""

    x: Value
    axes: list[int]
    keepdim: bool
    squares: bool

    def results(self) -> list[Type]:
        return [(self.x.dtype, reduced_shape(self.x, self.axes, self.keepdim))]

    def expand(self, g: Builder) -> Value:
        def reduce(x: Value, axes: list[int], keepdim: bool) -> Value:
            # In float32, ReduceSum is off by a percent after a few million terms.
            terms = (x * x if self.squares else x).cast(torch.float64)
            return terms.reduce("ReduceSum", axes, keepdim).cast(x.dtype)

        return in_stored_order(reduce, self.x, self.axes, self.keepdim)

    def in_stages(self) -> Value:
        """The same with no float64: each stage adds too few terms for its error to grow."""

        def reduce(x: Value, axes: list[int], keepdim: bool) -> Value:
            terms = x * x if self.squares else x
            if holds(count(x, axes) <= _LONGEST_STAGE):
                return terms.reduce("ReduceSum", axes, keepdim)
            for axis in reversed(axes):
                terms = _staged_sum(terms, axis)
            return terms.reshape(reduced_shape(x, axes, keepdim))

        return in_stored_order(reduce, self.x, self.axes, self.keepdim)

    def transposed(self, order: Sequence[int]) -> "Sum | None":
        if not self.keepdim:
            return None
        return Sum(self.x.permute(order), sorted(map(order.index, self.axes)), True, self.squares)


def _staged_sum(x: Value, axis: int) -> Value:
    before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    if size <= _LONGEST_STAGE:
        return x.reduce("ReduceSum", [axis], keepdim=True)
    blocks = size // _BLOCK
    whole = x if size % _BLOCK == 0 else x.narrow(axis, 0, blocks * _BLOCK)
    sums = whole.reshape([volume(before), blocks, _BLOCK, volume(after)]).reduce("ReduceSum", [2])
    sums = _staged_sum(sums, 1).reshape([*before, 1, *after])
    if whole is x:
        return sums
    return sums + x.slice(axis, blocks * _BLOCK, size).reduce("ReduceSum", [axis], keepdim=True)


def total(x: Value, dims: Dims = None, keepdim: bool = False) -> Value:
    """The sum of `x` over `dims`, in its own dtype; that of bools is int64."""
    if x.is_float:
        return _float_total(x, axes_of(x, dims), keepdim, squares=False)
    return in_stored_order(_integer_total, x, dims, keepdim)


def total_of_squares(x: Value, dims: Dims = None, keepdim: bool = False) -> Value:
    """`total(x * x)` for floats, in one pass."""
    return _float_total(x, axes_of(x, dims), keepdim, squares=True)


def mean(x: Value, dims: Dims = None, keepdim: bool = False) -> Value:
    """The mean of the floats `x` over `dims`; NaN if there are none."""
    return total(x, dims, keepdim) / count(x, dims)


def _float_total(x: Value, axes: list[int], keepdim: bool, squares: bool) -> Value:
    if not axes:
        return x * x if squares else x
    if x.is_empty:
        return x.g.full(reduced_shape(x, axes, keepdim), 0, x.dtype)
    return Sum(x, axes, keepdim, squares).output


def _integer_total(x: Value, axes: list[int], keepdim: bool) -> Value:
    g, shape = x.g, reduced_shape(x, axes, keepdim)
    dtype = torch.int64 if x.dtype == torch.bool else x.dtype
    if x.is_empty:
        return g.full(shape, 0, dtype)
    if axes and x.dtype == torch.bool and count(x, axes) <= _WHOLE_IN_FLOAT32:
        return Sum(x.cast(torch.float32), axes, keepdim, False).output.cast(dtype)
    if not axes or x.dtype == torch.bool:
        return x.cast(dtype).reduce("ReduceSum", axes, keepdim)
    # ReduceSum adds integers as doubles, and saturates; MatMul is exact, and wraps.
    rows = as_rows(x, axes).cast(torch.int64)
    return (rows @ g.full((rows.shape[1], 1), 1, torch.int64)).reshape(shape).cast(dtype)


def any_of(x: Value, dims: Dims = None, keepdim: bool = False) -> Value:
    """Whether any of the bools `x` is true."""
    if x.is_empty:
        return x.g.full(reduced_shape(x, dims, keepdim), False, torch.bool)
    return x.cast(torch.float32).reduce("ReduceMax", dims, keepdim) > 0
