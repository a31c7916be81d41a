"""Images to columns of patches, and back."""

import torch

from ...graph.shapes import volume
from ...lower import Graph, Int, Value, lowering, require
from ...primitives.convolution import FoldPatches, UnfoldPatches
from ...primitives.windows import Window
from ..shared.checks import require_float
from ..shared.planes import require_planes

aten = torch.ops.aten


def _window(kernel: list[int], dilation: list[int], padding: list[int], stride: list[int]) -> Window:
    for name, numbers in (
        ("kernel_size", kernel),
        ("dilation", dilation),
        ("padding", padding),
        ("stride", stride),
    ):
        require(len(numbers) == 2, f"It is expected {name} equals to 2, but got size {len(numbers)}")
        least = 0 if name == "padding" else 1
        require(min(numbers) >= least, f"{name} should be at least {least}, but got {numbers}")
    return Window(kernel, stride, padding, dilation)


def _counts(window: Window, sizes: list[Int]) -> list[Int]:
    counts = window.counts(sizes)
    require(
        all(n > 0 for n in counts),
        f"Given spatial size {sizes} and {window}, calculated shape of the array of sliding blocks as "
        f"{counts}, but its components must be at least one.",
    )
    return counts


@lowering(aten.im2col, meta=False)
def im2col(
    g: Graph, x: Value, kernel: list[int], dilation: list[int], padding: list[int], stride: list[int]
) -> Value:
    window = _window(kernel, dilation, padding, stride)
    require_planes(g, x, 2)
    counts = _counts(window, list(x.shape[-2:]))
    require_float(g, torch.bool)
    if x.is_empty:
        return g.full([0, x.shape[1] * volume(kernel), volume(counts)], 0, x.dtype)
    return UnfoldPatches(x, window).output.flatten(-2).flatten(-4, -2)


@lowering(aten.col2im, meta=False)
def col2im(
    g: Graph,
    x: Value,
    sizes: list[Int],
    kernel: list[int],
    dilation: list[int],
    padding: list[int],
    stride: list[int],
) -> Value:
    window, taps = _window(kernel, dilation, padding, stride), volume(kernel)
    require(len(sizes) == 2, f"It is expected output_size equals to 2, but got size {len(sizes)}")
    require(all(n >= 0 for n in sizes), f"output_size should be non-negative, but got {sizes}")
    require_planes(g, x, 1)
    *batch, rows, blocks = x.shape
    require(
        rows % taps == 0,
        "Expected size of input's dimension 1 to be divisible by the product of kernel_size, "
        f"but got input.size(1)={rows} and kernel_size={kernel}.",
    )
    counts = _counts(window, sizes)
    require(
        blocks == volume(counts),
        f"Given output_size={sizes} and {window}, expected size of input's dimension 2 to match the "
        f"calculated number of sliding blocks {counts[0]} * {counts[1]}, but got {blocks}.",
    )
    require_float(g, torch.bool)
    if x.is_empty:
        return g.full([0, rows // taps, *sizes], 0, x.dtype)
    return FoldPatches(x.reshape([*batch, rows // taps, *kernel, *counts]), window, sizes).output
