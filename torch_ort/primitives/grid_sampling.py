"""Sampling images and volumes at the points of a grid.

ONNX's GridSample has no gradient, and providers differ on points that are not finite. So both directions
gather the neighbours of each point themselves.
"""

import functools
import itertools
import math
import operator
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch

from ..graph import Builder, Int, Number, Primitive, Type, Value, smax
from ..graph.shapes import volume
from .filters import cubic_slopes, cubic_weights
from .windows import scatter_sum

LINEAR, NEAREST, CUBIC = range(3)
ZEROS, BORDER, REFLECTION = range(3)


class SampleGrid(Primitive):
    x: Value
    grid: Value
    mode: int
    padding: int
    align_corners: bool

    def results(self) -> list[Type]:
        return [(self.x.dtype, (*self.x.shape[:2], *self.grid.shape[1:-1]))]

    def expand(self, g: Builder) -> Value:
        corners = _corners(g, self.x, self.grid, self.mode, self.padding, self.align_corners)
        return (
            _sum([corner.times(corner.value) for corner in corners]).transpose().reshape(self.results()[0][1])
        )


class SampleGridGradients(Primitive):
    """Those of `grid` and of `x`."""

    grad: Value
    x: Value
    grid: Value
    mode: int
    padding: int
    align_corners: bool

    def results(self) -> list[Type]:
        return [(self.x.dtype, self.grid.shape), (self.x.dtype, self.x.shape)]

    def expand(self, g: Builder) -> list[Value]:
        x, grid, rows = self.x, self.grid, self.grad.flatten(2).transpose()
        corners = list(_corners(g, x, grid, self.mode, self.padding, self.align_corners, for_gradient=True))
        shares = [
            (g.where(c.is_inside, c.times(rows), 0).transpose(), c.position.transpose()) for c in corners
        ]
        by_input = _sum([scatter_sum(*share, volume(x.shape[2:])) for share in shares]).reshape(x.shape)
        if self.mode == NEAREST:
            return [g.full(grid.shape, 0, x.dtype), by_input]
        pulls = [(c, (c.value * rows).reduce("ReduceSum", [2], keepdim=True)) for c in corners]
        slopes = [_sum([c.times(pull, slope_in=dim) for c, pull in pulls]) for dim in range(x.rank - 2)]
        return [g.concat(slopes, 2).reshape(grid.shape), by_input]


class Neighbour(NamedTuple):
    """An element next to each point, along one dim."""

    position: Value
    is_inside: Value
    weight: Value
    slope: Value
    """The derivative of the weight by the grid's coordinate."""


def _confine(
    g: Builder, at: Value, size: Int, padding: int, align_corners: bool, if_nan: Number = 0
) -> tuple[Value, Value]:
    """Moves coordinates into the input as `padding` says. Also gives the derivative of that."""
    slope = g.scalar(1, at.dtype)
    if padding == ZEROS:
        return at, slope
    if padding == REFLECTION:
        low, period = (0.0, smax(2 * size - 2, 1)) if align_corners else (-0.5, 2 * size)
        distance = abs(at - low)
        there = distance - g.op("Floor", distance / period) * period
        back = period - there
        slope = g.where((there > back) ^ (at < low), -slope, slope)
        at = g.op("Min", there, back) + low
    slope = g.where((at > 0) & (at < size - 1), slope, 0)
    return g.where(at > 0, g.op("Min", at, size - 1), g.where(at <= 0, g.scalar(0, at.dtype), if_nan)), slope


def _neighbours(
    g: Builder, grid: Value, size: Int, mode: int, padding: int, align_corners: bool, if_nan: Number
) -> list[Neighbour]:
    half = (size - 1) / 2 if align_corners else size / 2
    at, slope = (grid + 1) * half - (0 if align_corners else 0.5), g.scalar(half, grid.dtype)
    if mode != CUBIC:
        at, confining = _confine(g, at, size, padding, align_corners, if_nan)
        slope = slope * confining
    floor, one = g.op("Floor", at), g.scalar(1, at.dtype)
    t = at - floor
    if mode == NEAREST:
        places, weights, slopes = [g.op("Round", at)], [one], [one - one]
    elif mode == LINEAR:
        places, weights, slopes = [floor, floor + 1], [1 - t, t], [-one, one]
    else:
        places = [_confine(g, floor + offset, size, padding, align_corners)[0] for offset in (-1, 0, 1, 2)]
        weights, slopes = cubic_weights(t), cubic_slopes(t)
    inside = [(place >= 0) & (place < size) for place in places]
    return [
        Neighbour(g.where(is_inside, place, 0).cast(torch.int64), is_inside, weight, rate * slope)
        for place, is_inside, weight, rate in zip(places, inside, weights, slopes, strict=True)
    ]


def _product(factors: Sequence[Value]) -> Value:
    return functools.reduce(operator.mul, factors)


def _sum(terms: Sequence[Value]) -> Value:
    return functools.reduce(operator.add, terms)


class Corner(NamedTuple):
    """One neighbour of each point in all dims. Values are (batch, points, channels), or broadcast to that."""

    position: Value
    is_inside: Value
    value: Value
    along: Sequence[Neighbour]
    """In the grid's order, which begins with the last dim."""

    def times(self, factor: Value, slope_in: int | None = None) -> Value:
        """`factor` times this corner's weight, or times its derivative by one coordinate."""
        term = factor * _product(
            [n.slope if dim == slope_in else n.weight for dim, n in enumerate(self.along)]
        )
        # For points that are not finite, PyTorch gives NaN in images and 0 in volumes.
        return term if len(self.along) == 2 else factor.g.where(self.is_inside, term, 0)


def _corners(
    g: Builder,
    x: Value,
    grid: Value,
    mode: int,
    padding: int,
    align_corners: bool,
    for_gradient: bool = False,
) -> Iterator[Corner]:
    batch, channels, *sizes = x.shape

    def if_nan(size: Int) -> Number:
        """In an image a NaN goes to the first element; in a volume to the last, with no gradient."""
        return 0 if len(sizes) == 2 else math.nan if for_gradient else size - 1

    pixels = x.flatten(2).transpose().reshape([batch * volume(sizes), channels])
    starts = (g.arange(batch) * volume(sizes)).reshape([batch, 1, 1])
    points = grid.flatten(1, -2)
    neighbours = [
        _neighbours(g, points.narrow(2, dim, 1), size, mode, padding, align_corners, if_nan(size))
        for dim, size in enumerate(reversed(sizes))
    ]
    for outermost_first in itertools.product(*reversed(neighbours)):
        position = _sum([n.position * volume(sizes[dim + 1 :]) for dim, n in enumerate(outermost_first)])
        is_inside = functools.reduce(operator.and_, [n.is_inside for n in outermost_first])
        value = g.where(is_inside, pixels.gather(0, (starts + position).squeeze(2)), 0)
        yield Corner(position, is_inside, value, outermost_first[::-1])
