"""Sampling images and volumes at the points of a grid."""

import torch

from ...graph.shapes import volume
from ...lower import Graph, Int, Value, lowering, require
from ...primitives.grid_sampling import CUBIC, REFLECTION, SampleGrid, SampleGridGradients
from ..shared.checks import require_float, require_same_dtype, require_shape

aten = torch.ops.aten


def _result_shape(g: Graph, x: Value, grid: Value, dims: int, mode: int, padding: int) -> list[Int]:
    """Checks that the operands fit."""
    shapes = f"but got input with sizes {list(x.shape)} and grid with sizes {list(grid.shape)}"
    require(x.rank == grid.rank == dims + 2, f"grid_sampler(): expected {dims + 2}D input and grid, {shapes}")
    require(
        x.shape[0] == grid.shape[0],
        f"grid_sampler(): expected grid and input to have same batch size, {shapes}",
    )
    require(
        grid.shape[-1] == dims,
        f"grid_sampler(): expected grid to have size {dims} in last dimension, {shapes}",
    )
    require(
        volume(x.shape[2:]) != 0,
        f"grid_sampler(): expected input to have non-empty spatial dimensions, {shapes}",
    )
    require(0 <= mode <= CUBIC and 0 <= padding <= REFLECTION, "grid_sampler(): unknown mode or padding mode")
    require(dims == 2 or mode != CUBIC, "grid_sampler(): bicubic interpolation only supports 4D input")
    require_float(g)
    require_same_dtype(g, x, grid)
    return [*x.shape[:2], *grid.shape[1:-1]]


def _define(dims: int) -> None:
    @lowering(getattr(aten, f"grid_sampler_{dims}d"), meta=False)
    def grid_sampler(g: Graph, x: Value, grid: Value, mode: int, padding: int, align_corners: bool) -> Value:
        shape = _result_shape(g, x, grid, dims, mode, padding)
        if volume(shape) == 0:
            return g.full(shape, 0, x.dtype)
        return SampleGrid(x, grid, mode, padding, align_corners).output

    @lowering(getattr(aten, f"grid_sampler_{dims}d_backward"), meta=False)
    def grid_sampler_backward(
        g: Graph,
        grad: Value,
        x: Value,
        grid: Value,
        mode: int,
        padding: int,
        align_corners: bool,
        wanted: list[bool],
    ) -> list[Value | None]:
        require_shape(g, grad, _result_shape(g, x, grid, dims, mode, padding), "grad_output")
        require_same_dtype(g, x, grad)
        if grad.is_empty:
            by_grid, by_input = g.full(grid.shape, 0, x.dtype), g.full(x.shape, 0, x.dtype)
        else:
            by_grid, by_input = SampleGridGradients(grad, x, grid, mode, padding, align_corners).outputs
        return [by_input if wanted[0] else None, by_grid]


_define(2)
_define(3)
