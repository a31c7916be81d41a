"""The upsampling ops behind `interpolate`.

ONNX's Resize rounds source positions differently, has no gradient and takes sizes or scales but not both.
So the positions are computed here, with PyTorch's roundings.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import torch

from ... import versions
from ...lower import Graph, Int, Number, Unsupported, Value, lowering, select, smax
from ...primitives import filters
from ...primitives.resampling import Taps, resample, resample_backward
from ..shared.checks import require_float

aten = torch.ops.aten


class Axis(NamedTuple):
    """One dim, resampled from `size` elements to `length`."""

    g: Graph
    dtype: torch.dtype
    size: Int
    length: Int
    factor: Number | None
    align_corners: bool
    rounds_once: bool = True
    """Whether PyTorch finds a position by a fused multiply-add. The difference shows in large images."""

    @property
    def step(self) -> Number:
        """The distance between two results, in elements of the input."""
        if self.align_corners:
            return select(self.length > 1, (self.size - 1) / smax(self.length - 1, 1), 0.0)
        ratio = self.size / self.length
        return ratio if self.factor is None or not self.factor > 0 else 1.0 / self.factor

    def without_factor(self, condition: Number) -> "Axis":
        """This axis, with a factor of 1 if `condition` holds."""
        return self if self.factor is None else self._replace(factor=select(condition, 1.0, self.factor))

    def ramp(self, start: float = 0) -> Value:
        """A column that counts the results, from `start`."""
        return self.g.arange(self.length).unsqueeze(1).cast(self.dtype) + start

    def sources(self, step: Number) -> Value:
        """Where each result lies among the elements of the input."""
        scale = self.g.scalar(step, self.dtype)
        if self.align_corners:
            return self.ramp() * scale
        if not self.rounds_once:
            return self.ramp(0.5) * scale - 0.5
        return (self.ramp(0.5).cast(torch.float64) * scale.cast(torch.float64) - 0.5).cast(self.dtype)

    def floor(self, sources: Value) -> Value:
        """The element at or before each of `sources`."""
        return self.g.op("Min", self.g.op("Floor", sources).cast(torch.int64), self.size - 1)

    def split(self, sources: Value) -> tuple[Value, Value]:
        """That element, and how far past it each of `sources` lies."""
        before = self.floor(sources)
        return before, self.g.op("Clip", sources - before.cast(self.dtype), 0, 1)


def _nearest(axis: Axis, is_direct: Number) -> Taps:
    """PyTorch's direct kernels, unlike its general one, ignore the factor where the size stays or doubles."""
    size, length = axis.size, axis.length
    step = select(is_direct & ((length == size) | (length == 2 * size)), size / length, axis.step)  # type: ignore[operator]
    return Taps(axis.floor(axis.ramp() * axis.g.scalar(step, axis.dtype)), size, is_full=True)


def _nearest_exact(axis: Axis, is_direct: Number) -> Taps:
    """The two kinds of kernel round differently."""
    g, step = axis.g, axis.step
    sources = g.where(
        g.scalar(is_direct, torch.bool), axis.ramp(0.5) * g.scalar(step, axis.dtype), axis.sources(step) + 0.5
    )
    return Taps(axis.floor(sources), axis.size, is_full=True)


def _is_direct(g: Graph, x: Value, counts: list[Int]) -> Number:
    """Whether PyTorch takes a direct kernel for the nearest neighbours, as it always does for gradients."""
    if g.format_of(x) and x.shape[1] > 3:
        return True
    return counts[0] + counts[1] <= 128 if len(counts) == 2 else False


def _copied(axis: Axis) -> Taps:
    return Taps(axis.g.arange(axis.size).unsqueeze(1), axis.size, is_full=True)


def _linear(axis: Axis) -> Taps:
    g, is_same = axis.g, axis.length == axis.size
    before, t = axis.split(g.op("Max", axis.sources(select(is_same, 1.0, axis.step)), 0))
    after = g.op("Min", before + select(is_same, 0, 1), axis.size - 1)
    return Taps(g.concat([before, after], 1), axis.size, g.concat([1 - t, t], 1), is_full=True)


def _cubic(axis: Axis) -> Taps:
    g = axis.g
    before, t = axis.split(axis.sources(axis.step))
    positions = g.op("Clip", before + g.ints([-1, 0, 1, 2]), 0, axis.size - 1)
    return Taps(positions, axis.size, g.concat(filters.cubic_weights(t), 1), is_full=True)


def _antialiased(weigh: Callable[[Value], Value], radius: int, axis: Axis) -> Taps:
    """A filter that is stretched by as much as the input shrinks."""
    g, scale = axis.g, axis.g.scalar(axis.step, axis.dtype)
    stretch = g.op("Max", scale, 1)
    centers, support = axis.ramp(0.5) * scale, stretch * radius
    starts = g.op("Max", (centers - support + 0.5).cast(torch.int64), 0)
    ends = g.op("Min", (centers + support + 0.5).cast(torch.int64), axis.size)
    positions = starts + g.arange(2 * math.ceil(smax(axis.step, 1.0) * radius) + 1)
    weights = weigh(abs((positions.cast(axis.dtype) - centers + 0.5) * (1 / stretch)))
    weights = g.where(positions < ends, weights, 0)
    totals = weights.reduce("ReduceSum", [1], keepdim=True)
    return Taps(
        g.where(positions < ends, positions, axis.size), axis.size, weights / g.where(totals.eq(0), 1, totals)
    )


def _axes(
    g: Graph,
    x: Value,
    sizes: list[Int],
    counts: list[Int],
    factors: list[Number | None],
    align_corners: bool = False,
) -> list[Axis]:
    dtype = torch.float64 if x.dtype == torch.float64 else torch.float32
    return [Axis(g, dtype, *numbers, align_corners) for numbers in zip(sizes, counts, factors, strict=False)]


def _define_nearest(name: str, taps: Callable[[Axis, Number], Taps]) -> None:
    @lowering(getattr(aten, name))
    def forward(
        g: Graph,
        x: Value,
        counts: list[Int],
        a: Number | None,
        b: Number | None = None,
        c: Number | None = None,
    ) -> Value:
        require_float(g, torch.uint8)
        return resample(
            x,
            [
                taps(axis, _is_direct(g, x, counts))
                for axis in _axes(g, x, list(x.shape[2:]), counts, [a, b, c])
            ],
        )

    @lowering(getattr(aten, f"{name}_backward"))
    def backward(
        g: Graph,
        grad: Value,
        counts: list[Int],
        shape: list[Int],
        a: Number | None,
        b: Number | None = None,
        c: Number | None = None,
    ) -> Value:
        require_float(g)
        return resample_backward(
            grad, [taps(axis, True) for axis in _axes(g, grad, shape[2:], counts, [a, b, c])]
        )


def _define_smooth(name: str, taps: Callable[[Axis], Taps]) -> None:
    """Where a size stays the same, some of PyTorch's kernels ignore the factor and some do not."""

    @lowering(getattr(aten, name))
    def forward(
        g: Graph,
        x: Value,
        counts: list[Int],
        align_corners: bool,
        a: Number | None,
        b: Number | None = None,
        c: Number | None = None,
    ) -> Value:
        if x.dtype == torch.uint8:  # PyTorch's answer comes from fixed-point weights.
            raise Unsupported
        require_float(g)
        axes = _axes(g, x, list(x.shape[2:]), counts, [a, b, c], align_corners)
        if taps is _linear:
            axes = [axis._replace(rounds_once=versions.LINEAR_POSITIONS_ROUND_ONCE) for axis in axes]
        skips = name.endswith("_aa")
        maps = [_copied(axis) if skips and axis.length == axis.size else taps(axis) for axis in axes]
        return resample(x, maps)

    @lowering(getattr(aten, f"{name}_backward"))
    def backward(
        g: Graph,
        grad: Value,
        counts: list[Int],
        shape: list[Int],
        align_corners: bool,
        a: Number | None,
        b: Number | None = None,
        c: Number | None = None,
    ) -> Value:
        require_float(g)
        axes = _axes(g, grad, shape[2:], counts, [a, b, c], align_corners)
        if taps is _cubic:
            is_same = (counts[0] == shape[2]) & (counts[1] == shape[3])
            axes = [axis.without_factor(is_same)._replace(rounds_once=False) for axis in axes]
        elif taps is _linear and len(axes) == 3:
            axes = [axis._replace(rounds_once=versions.LINEAR_POSITIONS_ROUND_ONCE) for axis in axes]
        return resample_backward(grad, [taps(axis) for axis in axes])


for _dims in 1, 2, 3:
    _define_nearest(f"upsample_nearest{_dims}d", _nearest)
    _define_nearest(f"_upsample_nearest_exact{_dims}d", _nearest_exact)
_define_smooth("upsample_linear1d", _linear)
_define_smooth("upsample_bilinear2d", _linear)
_define_smooth("upsample_trilinear3d", _linear)
_define_smooth("upsample_bicubic2d", _cubic)
_define_smooth("_upsample_bilinear2d_aa", functools.partial(_antialiased, filters.triangle, 1))
_define_smooth("_upsample_bicubic2d_aa", functools.partial(_antialiased, filters.cubic, 2))
_define_smooth("_upsample_lanczos2d_aa", functools.partial(_antialiased, filters.lanczos, 3))
