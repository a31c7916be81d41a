"""Tensors whose elements follow from their positions."""

import math
from typing import Any

import torch
from torch._ops import OpOverload

from ... import versions
from ...graph import HALVES
from ...lower import Graph, Int, Number, Out, Value, composite, hint, lowering, require, select, smax, smin
from ..shared.checks import require_fits
from ..shared.indices import first_true, unravel

aten = torch.ops.aten


def _is_float(number: Number) -> bool:
    return isinstance(hint(number), float)


def _check_range(start: Number, end: Number, step: Number, dtype: torch.dtype) -> None:
    require(dtype != torch.bool, "ranges are not implemented for 'Bool'", NotImplementedError)
    require((step > 0) | (step < 0), "step must be nonzero")
    require((start - start == 0) & (end - end == 0), f"unsupported range: {start} -> {end}")
    is_ordered = select(step > 0, end >= start, end <= start)
    require(is_ordered, "upper bound and lower bound inconsistent with step sign")
    require((end * 1.0 - start) / step < 2.0**63, "invalid size, possible overflow?")


def _steps(g: Graph, start: Number, step: Number, count: Int, dtype: torch.dtype) -> Out:
    x = g.arange(count).cast(torch.float64 if dtype.is_floating_point else torch.int64)
    return Out((x if step == 1 else x * step) + start, dtype)


@lowering(aten.arange.start_step, meta=False)
def arange(g: Graph, start: Number, end: Number, step: Number, dtype: torch.dtype | None) -> Out:
    has_float = any(map(_is_float, (start, end, step)))
    dtype = dtype or (g.dtype if has_float else torch.int64)
    _check_range(start, end, step, dtype)
    if has_float and dtype == torch.int64 and versions.ARANGE_TRUNCATES_BOUNDS:
        start, end, step, has_float = math.trunc(start), math.trunc(end), math.trunc(step), False
        require(step != 0, "step must be nonzero", ValueError)
    count: Any = math.ceil((end * 1.0 - start) / step) if has_float else -((start - end) // step)
    return _steps(g, start, step, count, dtype)


@lowering(aten.arange.start, meta=False)
def arange_from(g: Graph, start: Number, end: Number, dtype: torch.dtype | None) -> Out:
    return arange(g, start, end, 1, dtype)


@lowering(aten.arange.default, meta=False)
def arange_to(g: Graph, end: Number, dtype: torch.dtype | None) -> Out:
    return arange(g, 0, end, 1, dtype)


@lowering(aten.range.step, meta=False)
def closed_range(g: Graph, start: Number, end: Number, step: Number, dtype: torch.dtype | None) -> Out:
    dtype = dtype or g.dtype
    if not dtype.is_floating_point:
        start, end, step = math.trunc(start), math.trunc(end), math.trunc(step)
    _check_range(start, end, step, dtype)
    return _steps(g, start, step, math.trunc((end - start) / step + 1), dtype)


def _spaced(g: Graph, start: Number, end: Number, steps: Int) -> Value:
    """Each half counts from its own end, so that both ends are exact."""
    require(steps >= 0, "number of steps must be non-negative")
    step = select(steps > 1, (end * 1.0 - start) / (steps - 1), 0.0)
    i = g.arange(steps).cast(torch.float64)
    return g.where(i < smax(steps // 2, 1), i * step + start, (i - (steps - 1)) * step + end)


@lowering(aten.linspace.default, meta=False)
def linspace(g: Graph, start: Number, end: Number, steps: Int, dtype: torch.dtype | None) -> Out:
    dtype = dtype or g.dtype
    # A single step is a fill of one element, which `cpu` does not check in 16-bit floats.
    require_fits(start, dtype, unless=steps <= (1 if dtype in HALVES else 0))
    require_fits(end, dtype, unless=steps <= 1)
    if not dtype.is_floating_point:
        start, end = math.trunc(start), math.trunc(end)
        if dtype == torch.uint8:
            start, end = start % 256, end % 256
        if dtype == torch.int64 and steps == 1:  # float64 would round it.
            return Out(g.full([1], start, dtype))
    return Out(_spaced(g, start, end, steps), dtype)


@lowering(aten.logspace.default, meta=False)
def logspace(
    g: Graph, start: Number, end: Number, steps: Int, base: Number, dtype: torch.dtype | None
) -> Out:
    dtype = dtype or g.dtype
    if not dtype.is_floating_point and steps != 1:
        start, end = math.trunc(start), math.trunc(end)
    return Out(g.scalar(base, torch.float64) ** _spaced(g, start, end, steps), dtype)


def _define_out_form(form: OpOverload, op: OpOverload) -> None:
    """An `out=` with the right number of elements keeps its shape."""

    @composite(form)
    def fill(*arguments: Any, out: torch.Tensor, **options: Any) -> torch.Tensor:
        values = op(*arguments, **options, dtype=out.dtype, device=out.device)
        if out.numel() != values.numel():
            out.resize_(values.shape)
        return out.copy_(values.view(out.shape))


_define_out_form(aten.arange.out, aten.arange.default)
_define_out_form(aten.arange.start_out, aten.arange.start_step)
_define_out_form(aten.range.out, aten.range.step)
_define_out_form(aten.linspace.out, aten.linspace.default)
_define_out_form(aten.logspace.out, aten.logspace.default)


def _diagonals(g: Graph, rows: Int, columns: Int) -> Value:
    """The diagonal that each element of a matrix is on."""
    return g.arange(columns) - g.arange(rows).unsqueeze(1)


@lowering(aten.eye.m, meta=False)
def eye(g: Graph, n: Int, m: Int, dtype: torch.dtype | None) -> Out:
    require(n >= 0, f"n must be greater or equal to 0, got {n}")
    require(m >= 0, f"m must be greater or equal to 0, got {m}")
    return Out(g.arange(m).eq(g.arange(n).unsqueeze(1)), dtype or g.dtype)


@lowering(aten.eye.default, meta=False)
def square_eye(g: Graph, n: Int, dtype: torch.dtype | None) -> Out:
    return eye(g, n, n, dtype)


def _count_up_to(diagonal: Int, rows: Int, columns: Int) -> Int:
    """How many elements of a matrix are on `diagonal` or below it."""
    require(rows >= 0, f"row must be non-negative, got {rows}")
    require(columns >= 0, f"col must be non-negative, got {columns}")

    def triangle(side: Int) -> Int:
        return smax(side, 0) * (side + 1) // 2

    side = smin(smax(diagonal, -rows), columns) + rows
    return triangle(side) - triangle(side - rows) - triangle(side - columns) + triangle(side - rows - columns)


@lowering(aten.tril_indices, meta=False)
def tril_indices(g: Graph, rows: Int, columns: Int, offset: Int, dtype: torch.dtype | None) -> Out:
    count = _count_up_to(offset, rows, columns)
    positions = first_true(g, (_diagonals(g, rows, columns) <= offset).flatten(), count)
    return Out(unravel(g, positions, (rows, columns)), dtype)


@lowering(aten.triu_indices, meta=False)
def triu_indices(g: Graph, rows: Int, columns: Int, offset: Int, dtype: torch.dtype | None) -> Out:
    count = rows * columns - _count_up_to(offset - 1, rows, columns)
    positions = first_true(g, (_diagonals(g, rows, columns) >= offset).flatten(), count)
    return Out(unravel(g, positions, (rows, columns)), dtype)
