"""Pooling over the last dims. An index of a maximum counts within its own plane."""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import torch

from ..graph import Builder, Int, Primitive, Type, Value
from ..graph.shapes import volume
from .resampling import Taps, resample
from .windows import Window, flat_positions, scatter_sum


class PickMaxima(Primitive):
    """The first maximum of each window of the flat `planes`, or its last NaN, and its index."""

    planes: Value
    positions: Value
    """(windows, taps), for all planes or for each. They ascend in a window, and may repeat."""

    def results(self) -> list[Type]:
        shape = (*self.planes.shape[:-1], self.positions.shape[-2])
        return [(self.planes.dtype, shape), (torch.int64, shape)]

    def expand(self, g: Builder) -> list[Value]:
        planes, positions = self.planes, self.positions
        if positions.rank == 2:
            windows = planes.gather(-1, positions)
        else:
            windows = planes.pick(-1, positions.flatten(-2)).reshape(positions.shape)
        tap = g.op("ArgMax", windows, shape=windows.shape[:-1], dtype=torch.int64, axis=-1, keepdims=0)
        starts = (g.arange(volume(positions.shape[:-1])) * positions.shape[-1]).reshape(positions.shape[:-1])
        indices = positions.flatten().gather(0, starts + tap)
        if planes.is_float:
            nans = g.where(windows.isnan(), positions, -1).reduce("ReduceMax", [-1])
            indices = g.where(nans < 0, indices, nans)
        return [planes.pick(-1, indices), indices]


def pick_maxima(x: Value, tables: Sequence[Value]) -> list[Value]:
    """`PickMaxima`, from a table of positions for each of the last dims of `x`."""
    dims = len(tables)
    shape = [*x.shape[:-dims], *[table.shape[-2] for table in tables]]
    results = PickMaxima(x.flatten(-dims), flat_positions(tables, x.shape[-dims:])).outputs
    return [result.reshape(shape) for result in results]


class MaxPool(Primitive):
    """The maxima of `counts` windows along each dim, and their indices."""

    x: Value
    window: Window
    counts: Sequence[Int]

    def results(self) -> list[Type]:
        shape = (*self.x.shape[: -self.window.dims], *self.counts)
        return [(self.x.dtype, shape), (torch.int64, shape)]

    def expand(self, g: Builder) -> list[Value]:
        x, window, counts = self.x, self.window, self.counts
        sizes, tables = x.shape[-window.dims :], []
        firsts, inside = [], []
        for taps, size, pad, step in zip(
            window.taps(g, counts), sizes, window.padding, window.dilation, strict=True
        ):
            taps = taps - pad
            start = taps.narrow(1, 0, 1)
            # Taps in the padding repeat the first tap that is not.
            first = start + (g.op("Max", -start, 0) + (step - 1)) / step * step
            tables.append(g.op("Min", g.where((taps >= 0) & (taps < size), taps, first), size - 1))
            firsts.append(first)
            inside.append((first < size).reshape([start.shape[0]] + [1] * (window.dims - len(tables))))
        values, indices = pick_maxima(x, tables)
        if max(window.dilation) > 1 and max(window.padding) > 0:
            # A dilated window can step over the whole input.
            for has_taps in inside:
                values = g.where(has_taps, values, -math.inf if x.is_float else torch.iinfo(x.dtype).min)
                indices = g.where(has_taps, indices, flat_positions(firsts, sizes).reshape(counts))
        return [_maxima(g, x, window, counts) if x.dtype == torch.float32 else values, indices]


def _maxima(g: Builder, x: Value, window: Window, counts: Sequence[Int]) -> Value:
    """ONNX's MaxPool, which may lose NaN and -inf, so a second one finds the windows that give those."""
    padded = window.cover(x, counts, -math.inf)
    planes = padded.reshape([volume(x.shape[: -window.dims - 1]), *padded.shape[-window.dims - 1 :]])

    def pool(values: Value) -> Value:
        attributes: dict[str, Any] = window.attributes | {"pads": None, "kernel_shape": window.kernel}
        return g.op("MaxPool", values, shape=(*planes.shape[:2], *counts), **attributes)

    kinds = pool(g.where(planes.isnan(), 2, (planes > -math.inf).cast(x.dtype)))
    maxima = g.where(kinds > 1, math.nan, g.where(kinds < 1, -math.inf, pool(planes)))
    return maxima.reshape([*x.shape[: -window.dims], *counts])


class MaxPoolGradient(Primitive):
    """Flat planes of `size`, with each of `grad` added at its place in `indices` unless that lies outside."""

    grad: Value
    indices: Value
    size: Int

    def results(self) -> list[Type]:
        return [(self.grad.dtype, (*self.grad.shape[:-1], self.size))]

    def expand(self, g: Builder) -> Value:
        inside = (self.indices >= 0) & (self.indices < self.size)
        return scatter_sum(g.where(inside, self.grad, 0), g.where(inside, self.indices, 0), self.size)


class AveragePool(Primitive):
    x: Value
    window: Window
    ceil_mode: bool
    include_pad: bool
    divisor: int | None

    def results(self) -> list[Type]:
        dims, shape = self.window.dims, self.x.shape
        return [(self.x.dtype, (*shape[:-dims], *self.window.counts(shape[-dims:], self.ceil_mode)))]

    def expand(self, g: Builder) -> Value:
        x, window = self.x, self.window
        if (
            x.dtype != torch.float32
            or x.rank != window.dims + 2
            or self.ceil_mode
            or self.divisor is not None
        ):
            return self.by_sums(g)
        attributes: dict[str, Any] = window.attributes | {"dilations": None, "kernel_shape": window.kernel}
        return g.node(
            "AveragePool", [x], self.results(), count_include_pad=int(self.include_pad), **attributes
        )[0]

    def by_sums(self, g: Builder) -> Value:
        maps, divisors = sliding_sums(g, self.x, self.window, self.ceil_mode, self.include_pad, self.divisor)
        sums = resample(self.x, maps)
        return -sums if self.divisor == -1 else sums / divisors  # The least int64 over -1 kills the process.


def areas(lengths: Sequence[Value], dtype: torch.dtype) -> Value:
    """The number of elements in each window, from the windows' lengths along each dim."""
    shaped = [n.reshape([n.shape[0]] + [1] * (len(lengths) - 1 - dim)) for dim, n in enumerate(lengths)]
    return functools.reduce(operator.mul, shaped).cast(dtype)


def sliding_sums(
    g: Builder, x: Value, window: Window, ceil_mode: bool, include_pad: bool, divisor: int | None
) -> tuple[list[Taps], Value]:
    """The sums over each window, and what to divide them by."""
    sizes, maps, lengths = x.shape[-window.dims :], [], []
    tables = window.taps(g, window.counts(sizes, ceil_mode))
    for taps, size, pad in zip(tables, sizes, window.padding, strict=True):
        inside = (taps >= pad) & (taps < size + pad)
        is_full = pad == 0 and not ceil_mode
        maps.append(Taps(taps if is_full else g.where(inside, taps - pad, size), size, is_full=is_full))
        counted = taps < size + 2 * pad if include_pad else inside
        lengths.append(counted.cast(torch.int64).reduce("ReduceSum", [1]))
    if divisor is None and not ceil_mode and (include_pad or not any(window.padding)):
        return maps, g.scalar(volume(window.kernel), x.dtype)
    return maps, areas(lengths, x.dtype) if divisor is None else g.scalar(divisor, x.dtype)
