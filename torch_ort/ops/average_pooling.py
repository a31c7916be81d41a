"""Average pooling, plain and adaptive."""

import functools
import operator
from collections.abc import Sequence
from typing import Any

import torch

from ..lower import Graph, Int, Out, Value, lowering, require
from ._pools import adaptive_windows, pooling_window
from ._taps import Taps, resample, resample_backward
from ._windows import (
    Window,
    plane_order,
    require_dtype,
    require_planes,
    require_same_dtype,
    require_shape,
    volume,
)

aten = torch.ops.aten


def _areas(lengths: Sequence[Value], dtype: torch.dtype) -> Value:
    """The number of elements in each window, from the windows' lengths along each dim."""
    shaped = [n.reshape([n.shape[0]] + [1] * (len(lengths) - 1 - dim)) for dim, n in enumerate(lengths)]
    return functools.reduce(operator.mul, shaped).cast(dtype)


def _sliding(
    g: Graph, x: Value, window: Window, ceil_mode: bool, include_pad: bool, divisor: int | None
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
    return maps, _areas(lengths, x.dtype) if divisor is None else g.scalar(divisor, x.dtype)


def _adaptive(g: Graph, x: Value, counts: Sequence[Int]) -> tuple[list[Taps], Value]:
    maps, lengths = [], []
    for size, count in zip(x.shape[-len(counts) :], counts, strict=True):
        positions, ends = adaptive_windows(g, size, count)
        maps.append(Taps(g.where(positions < ends, positions, size), size))
        lengths.append(ends - positions.narrow(1, 0, 1))
    return maps, _areas(lengths, x.dtype)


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
        require_dtype(g, x, torch.int64)
        window = pooling_window(dims, kernel, stride, padding, [1])
        is_standard = x.dtype == torch.float32 and x.rank == dims + 2 and not ceil_mode and divisor is None
        if (
            is_standard and not g.own_kernels
        ):  # On the CPU, AveragePool is several times slower than the sums.
            shape = (*x.shape[:2], *window.counts(x.shape[2:]))
            attributes: dict[str, Any] = window.attributes | {
                "dilations": None,
                "kernel_shape": window.kernel,
            }
            return g.op("AveragePool", x, shape=shape, count_include_pad=int(include_pad), **attributes)
        maps, divisors = _sliding(g, x, window, ceil_mode, include_pad, divisor)
        sums = resample(g, x, maps)
        return -sums if divisor == -1 else sums / divisors  # The least int64 over -1 would kill the process.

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
        require_dtype(g, x)
        require_same_dtype(g, x, grad, "grad_output")
        window = pooling_window(dims, kernel, stride, padding, [1])
        require_shape(g, grad, [*x.shape[:-dims], *window.counts(x.shape[-dims:], ceil_mode)], "grad_output")
        maps, divisors = _sliding(g, x, window, ceil_mode, include_pad, divisor)
        return resample_backward(g, grad / divisors, maps)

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
        require_dtype(g, x)
        shape = [*x.shape[:-dims], *counts]
        if volume(shape) == 0:
            return Out(g.full(shape, 0, x.dtype))
        maps, divisors = _adaptive(g, x, counts)
        return Out(resample(g, x, maps) / divisors, order=plane_order(g, x, dims))

    @lowering(getattr(aten, f"_adaptive_avg_pool{dims}d_backward"), meta=False)
    def adaptive_avg_pool_backward(g: Graph, grad: Value, x: Value) -> Out:
        require_planes(g, grad, dims)
        require_shape(g, grad, [*x.shape[:-dims], *grad.shape[-dims:]], "grad_output")
        require_same_dtype(g, x, grad, "grad_output")
        require_dtype(g, x)
        if x.is_empty:
            return Out(g.full(x.shape, 0, x.dtype))
        maps, divisors = _adaptive(g, x, grad.shape[-dims:])
        return Out(resample_backward(g, grad / divisors, maps), order=plane_order(g, x, dims))


_define(2)
_define(3)
