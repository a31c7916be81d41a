"""Strided views as ONNX: Reshape, Slice, Transpose and Expand where strides allow, else a primitive."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import torch

from ..graph import Builder, Int, Number, Value, hint, holds
from ..graph.shapes import Shape, inverse, same, volume
from ..primitives.strided import ReadStrided, Strided


@dataclass(eq=False)
class View:
    """Where the elements of a tensor lie in its storage."""

    dtype: torch.dtype
    shape: Shape
    strides: Shape
    offset: Int
    capacity: Int
    """The number of elements in the storage."""

    @property
    def numel(self) -> Int:
        return volume(self.shape)

    @cached_property
    def end(self) -> Int:
        """One past the last element."""
        return self.offset + 1 + sum((n - 1) * s for n, s in zip(self.shape, self.strides, strict=True))

    def same_as(self, other: View) -> bool:
        return same((self.offset, *self.shape, *self.strides), (other.offset, *other.shape, *other.strides))

    def apart_from(self, other: View) -> bool:
        return holds(self.end <= other.offset) or holds(other.end <= self.offset)

    def _by_stride(self) -> list[int]:
        """Dims, outermost first."""
        return sorted(
            range(len(self.shape)), key=lambda d: (-hint(self.strides[d]), hint(self.shape[d]) == 1)
        )

    def _is_dense_in(self, order: Sequence[int]) -> Number:
        dense: Number = True
        extent: Int = 1
        for dim in reversed(order):
            dense = dense & ((self.strides[dim] == extent) | (self.shape[dim] == 1))  # type: ignore[operator]
            extent = extent * self.shape[dim]
        return dense

    @cached_property
    def dense_order(self) -> list[int] | None:
        """The order of dims in which the elements are consecutive, if there is one."""
        for order in (list(range(len(self.shape))), self._by_stride()):
            if holds(self._is_dense_in(order)):
                return order
        bool(self._is_dense_in(order))  # The slower graph for gaps should not be reused where there are none.
        return None

    def may_overlap_itself(self) -> bool:
        """Whether some dim's stride is too short to clear the dims within it, as after `unfold`."""
        clears: Number = True
        reach: Int = 0
        for dim in reversed(self._by_stride()):
            clears = clears & ((self.strides[dim] > reach) | (self.shape[dim] == 1))  # type: ignore[operator]
            reach = reach + (self.shape[dim] - 1) * self.strides[dim]
        return not clears

    def preserved_order(self) -> list[int]:
        """The order of dims that `torch.preserve_format` gives."""
        natural = list(range(len(self.shape)))
        if self._is_dense_in(natural):
            return natural
        real = [d for d in self._by_stride() if self.strides[d] != 0]
        for outer, inner in pairwise(real):
            bool(self.strides[outer] >= self.strides[inner])
        remaining = iter(real)
        return [next(remaining) if d in real else d for d in natural]

    def is_channels_last(self) -> bool:
        """What `suggest_memory_format` says."""
        rank = len(self.shape)
        if rank not in (4, 5):
            return False
        extent = self.strides[1]
        ascending = extent != 0
        for dim in (1, *range(rank - 1, 1, -1), 0):
            if dim == 0:  # With one channel and one pixel, the strides say nothing.
                ascending = ascending & (extent != self.strides[1])
            ascending = ascending & (self.strides[dim] >= extent) & (self.shape[dim] != 0)
            extent = self.strides[dim] * self.shape[dim]
        return bool(ascending)

    def in_memory_order(self) -> tuple[list[int], Strided]:
        """Its dims, outermost first, and the view with its dims in that order."""
        order = self._by_stride()
        return order, Strided(self.offset, [self.shape[d] for d in order], [self.strides[d] for d in order])


Span = Callable[[Int, Shape], Value]
"""Gives consecutive elements of a storage, from an offset, in a shape."""


def read(g: Builder, view: View, span: Span) -> Value:
    """The elements of `view`, in its shape."""
    if view.numel == 0:
        return g.full(view.shape, 0, view.dtype)
    repeated = [hint(n) != 1 and holds(s == 0) for n, s in zip(view.shape, view.strides, strict=True)]
    if any(repeated):
        shape = tuple(1 if r else n for r, n in zip(repeated, view.shape, strict=True))
        return read(g, View(view.dtype, shape, view.strides, view.offset, view.capacity), span).expand(
            view.shape
        )
    if (order := view.dense_order) is not None:
        return span(view.offset, tuple(view.shape[d] for d in order)).permute(inverse(order))
    if (box := _read_box(g, view, span)) is not None:
        return box
    order, strided = view.in_memory_order()
    return ReadStrided(span(0, (view.capacity,)), strided).output.permute(inverse(order))


def _read_box(g: Builder, view: View, span: Span) -> Value | None:
    """Reads a view whose strides divide one another as a slice of the reshaped storage."""
    order = view._by_stride()
    dims = [d for d in order if hint(view.shape[d]) != 1 or not holds(view.shape[d] == 1)]
    sizes, strides = [view.shape[d] for d in dims], [view.strides[d] for d in dims]
    if not holds(strides[-1] == 1):
        sizes, strides = [*sizes, 1], [*strides, 1]
    extents, starts = [], []
    fits: Number = True
    for size, stride, outer in zip(sizes, strides, [view.capacity, *strides], strict=False):
        extents.append(outer // stride)
        starts.append(view.offset % outer // stride)
        fits = fits & (stride > 0) & (outer % stride == 0) & (starts[-1] + size <= extents[-1])  # type: ignore[operator]
    if not fits:
        return None
    stops = [start + size for start, size in zip(starts, sizes, strict=True)]
    box = g.op("Slice", span(0, tuple(extents)), g.ints(starts), g.ints(stops), shape=sizes)
    # Dims of size 1 stay in their own places, so that only a real reordering costs a Transpose.
    moved = iter(dims)
    order = [next(moved) if d in dims else d for d in range(len(order))]
    return box.reshape([view.shape[d] for d in order]).permute(inverse(order))
