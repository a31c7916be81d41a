"""Average pooling, plain and adaptive."""

from collections.abc import Sequence

import torch

from ...graph.shapes import volume
from ...lower import Graph, Int, Out, Value, lowering, require
from ...primitives.pooling import AveragePool, areas, sliding_sums
from ...primitives.resampling import Taps, resample, resample_backward
from ..shared.checks import require_float, require_same_dtype, require_shape
from ..shared.planes import adaptive_windows, plane_order, pooling_window, require_planes

aten = torch.ops.aten


def _adaptive(g: Graph, x: Value, counts: Sequence[Int]) -> tuple[list[Taps], Value]:
    maps, lengths = [], []
    for size, count in zip(x.shape[-len(counts) :], counts, strict=True):
        positions, ends = adaptive_windows(g, size, count)
        maps.append(Taps(g.where(positions < ends, positions, size), size))
        lengths.append(ends - positions.narrow(1, 0, 1))
    return maps, areas(lengths, x.dtype)


def _define(dims: int) -> None:
    @lowering(getattr(aten, f"avg_pool{dims}d"))
    def avg_pool(
        g: Graph,
        x: Value,
        kernel: list[int],
        stride: list[int],
        padding: list[int],
        ceil_mode: bool,
        include_pad: bool,
        divisor: int | None,
    ) -> Value:
        require_float(g, torch.int64)
        window = pooling_window(dims, kernel, stride, padding, [1])
        return AveragePool(x, window, ceil_mode, include_pad, divisor).output

    @lowering(getattr(aten, f"avg_pool{dims}d_backward"))
    def avg_pool_backward(
        g: Graph,
        grad: Value,
        x: Value,
        kernel: list[int],
        stride: list[int],
        padding: list[int],
        ceil_mode: bool,
        include_pad: bool,
        divisor: int | None,
    ) -> Value:
        require_float(g)
        require_same_dtype(g, x, grad)
        window = pooling_window(dims, kernel, stride, padding, [1])
        require_shape(g, grad, [*x.shape[:-dims], *window.counts(x.shape[-dims:], ceil_mode)], "grad_output")
        maps, divisors = sliding_sums(g, x, window, ceil_mode, include_pad, divisor)
        return resample_backward(grad / divisors, maps)

    @lowering(getattr(aten, f"_adaptive_avg_pool{dims}d"), meta=False)
    def adaptive_avg_pool(g: Graph, x: Value, counts: list[Int]) -> Out:
        require(len(counts) == dims, f"{g.op_name}: output_size must be {dims}")
        require(
            all(n >= 0 for n in counts), f"{g.op_name}: output_size must not be negative, but got {counts}"
        )
        require(
            x.rank in (dims + 1, dims + 2) and volume(x.shape[-dims:]) != 0,
            f"{g.op_name}: Expected {dims + 1}D or {dims + 2}D input with non-empty planes, "
            f"but got {list(x.shape)}",
        )
        require_float(g)
        shape = [*x.shape[:-dims], *counts]
        if volume(shape) == 0:
            return Out(g.full(shape, 0, x.dtype))
        maps, divisors = _adaptive(g, x, counts)
        return Out(resample(x, maps) / divisors, order=plane_order(g, x, dims))

    @lowering(getattr(aten, f"_adaptive_avg_pool{dims}d_backward"), meta=False)
    def adaptive_avg_pool_backward(g: Graph, grad: Value, x: Value) -> Out:
        require_planes(g, grad, dims)
        require_shape(g, grad, [*x.shape[:-dims], *grad.shape[-dims:]], "grad_output")
        require_same_dtype(g, x, grad)
        require_float(g)
        if x.is_empty:
            return Out(g.full(x.shape, 0, x.dtype))
        maps, divisors = _adaptive(g, x, grad.shape[-dims:])
        return Out(resample_backward(grad / divisors, maps), order=plane_order(g, x, dims))


_define(2)
_define(3)
