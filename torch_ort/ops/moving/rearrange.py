"""Ops that join, repeat and reorder elements."""

import math

import torch

from ...graph.shapes import inverse
from ...lower import Graph, Int, Out, Value, composite, lowering, require, smax, smin, wrap_dim
from ..shared.indices import INDEX_DTYPES, listed

aten = torch.ops.aten

_BEFORE_THE_FIRST = -(2**63) + 1


@lowering(aten.cat, widen=False)
def cat(g: Graph, tensors: list[Value], dim: int) -> Value:
    assert g.results[0] is not None
    parts = [x for x in tensors if not x.is_empty]
    order = g.format_of(parts[0]) or list(range(parts[0].rank))
    parts = [x.cast(g.results[0].dtype).permute(order) for x in parts]
    return g.concat(parts, order.index(wrap_dim(dim, len(order)))).permute(inverse(order))


@composite(aten.cat.out)
def cat_out(tensors: list[torch.Tensor], dim: int = 0, *, out: torch.Tensor) -> torch.Tensor:
    """Unlike most ops that only move elements, this casts to the dtype of `out`."""
    joined = torch.cat(tensors, dim)
    require(
        torch.can_cast(joined.dtype, out.dtype),
        f"torch.cat(): input types can't be cast to the desired output type {out.dtype}",
        TypeError,
    )
    return aten.clone.out(joined.to(out.dtype), out=out)


@lowering(aten.repeat, widen=False, meta=False)
def repeat(g: Graph, x: Value, repeats: list[Int]) -> Value:
    require(
        len(repeats) >= x.rank,
        "Number of dimensions of repeat dims can not be smaller than number of dimensions of tensor",
    )
    for count in repeats:
        require(count >= 0, f"Repeats cannot be negative, got {listed(repeats)}")
    if not repeats:
        return x
    x = x.unsqueeze(*range(len(repeats) - x.rank))
    return g.op("Tile", x, g.ints(repeats), shape=[n * r for n, r in zip(x.shape, repeats, strict=True)])


@composite(aten.repeat_interleave.Tensor)
def repeat_interleave(repeats: torch.Tensor, output_size: int | None = None) -> torch.Tensor:
    require(repeats.dim() == 1, "repeat_interleave only accept 1D vector as repeat")
    require(repeats.dtype in INDEX_DTYPES, "repeats has to be Long or Int tensor")
    if not len(repeats):
        return torch.empty_like(repeats)
    ends = repeats.cumsum(0)
    torch._assert_async((repeats >= 0).all(), "repeats can not be negative")
    if output_size is None:
        output_size = int(ends[-1])
    else:
        torch._assert_async(ends[-1] == output_size, "output_size does not match the sum of repeats")
    ending_here = ends.new_zeros(output_size + 1).index_add_(
        0, ends.clamp(0, output_size), torch.ones_like(ends)
    )
    return ending_here[:-1].cumsum(0, dtype=repeats.dtype)


@composite(aten.narrow_copy)
def narrow_copy(x: torch.Tensor, dim: int, start: int, length: int) -> torch.Tensor:
    return x.narrow(dim, start, length).clone(memory_format=torch.contiguous_format)


def flipped(g: Graph, x: Value, dims: list[int]) -> Value:
    starts, ends = g.ints([-1] * len(dims)), g.ints([_BEFORE_THE_FIRST] * len(dims))
    return g.op("Slice", x, starts, ends, g.ints(dims), starts, shape=x.shape)


@lowering(aten.flip, widen=False, meta=False)
def flip(g: Graph, x: Value, dims: list[int]) -> Out:
    dims = [wrap_dim(dim, x.rank) for dim in dims]
    for dim in dims:
        require(dims.count(dim) == 1, f"dim {dim} appears multiple times in the list of dims")
    return Out(flipped(g, x, dims) if dims and x.rank else x, order=g.order_of(x))


@lowering(aten.roll, widen=False, meta=False)
def roll(g: Graph, x: Value, shifts: list[Int], dims: list[int]) -> Out:
    require(len(shifts) > 0, "`shifts` required")
    if not dims and len(shifts) == 1:
        return Out(roll(g, x.reshape([x.numel]), shifts, [0]).value.reshape(x.shape))
    require(
        len(shifts) == len(dims), f"shifts and dimensions must align. shifts: {len(shifts)}, dims:{len(dims)}"
    )
    order = g.format_of(x)
    if x.is_empty:
        return Out(x)
    for shift, dim in zip(shifts, dims, strict=True):
        require(x.rank > 0, f"Dimension specified as {dim} but tensor has no dimensions", IndexError)
        size = x.shape[wrap_dim(dim, x.rank)]
        if (cut := -shift % size) != 0:
            x = g.concat([x.slice(dim, cut, size), x.slice(dim, 0, cut)], dim)
    return Out(x, order=order)


def _triangle(g: Graph, x: Value, diagonal: Int, upper: bool) -> Value:
    diagonal = smin(smax(diagonal, -x.shape[-2]), x.shape[-1])
    return g.op("Trilu", x, g.scalar(diagonal, torch.int64), upper=int(upper))


@lowering(aten.tril, widen=False)
def tril(g: Graph, x: Value, diagonal: Int) -> Value:
    return _triangle(g, x, diagonal, upper=False)


@lowering(aten.triu, widen=False)
def triu(g: Graph, x: Value, diagonal: Int) -> Value:
    return _triangle(g, x, diagonal, upper=True)


def _check_pixels(name: str, x: Value, kind: str, factor: int) -> None:
    require(
        x.rank >= 3,
        f"{name} expects input to have at least 3 dimensions, but got input with {x.rank} dimension(s)",
    )
    require(factor > 0, f"{name} expects a positive {kind}_factor, but got {factor}")
    require(factor**2 < 2**63, f"{name}: {kind}_factor is too large, (factor)^2 overflowed", ValueError)


@lowering(aten.pixel_shuffle, widen=False, meta=False)
def pixel_shuffle(g: Graph, x: Value, factor: int) -> Out:
    _check_pixels("pixel_shuffle", x, "upscale", factor)
    *batch, channels, height, width = x.shape
    require(
        channels % factor**2 == 0,
        "pixel_shuffle expects its input's 'channel' dimension to be divisible by the square of "
        f"upscale_factor, but input.size(-3)={channels} is not divisible by {factor**2}",
    )
    channels //= factor**2
    blocks = x.reshape([math.prod(batch) * channels, factor, factor, height, width]).permute([0, 3, 1, 4, 2])
    return Out(blocks.reshape([*batch, channels, height * factor, width * factor]), order=g.format_of(x))


@lowering(aten.pixel_unshuffle, widen=False, meta=False)
def pixel_unshuffle(g: Graph, x: Value, factor: int) -> Out:
    _check_pixels("pixel_unshuffle", x, "downscale", factor)
    *batch, channels, height, width = x.shape
    for name, dim in (("height", -2), ("width", -1)):
        require(
            x.shape[dim] % factor == 0,
            f"pixel_unshuffle expects {name} to be divisible by downscale_factor, "
            f"but input.size({dim})={x.shape[dim]} is not divisible by {factor}",
        )
    height, width = height // factor, width // factor
    blocks = x.reshape([math.prod(batch) * channels, height, factor, width, factor]).permute([0, 2, 4, 1, 3])
    return Out(blocks.reshape([*batch, channels * factor**2, height, width]), order=g.format_of(x))


@lowering(aten.channel_shuffle, widen=False, meta=False)
def channel_shuffle(g: Graph, x: Value, groups: int) -> Out:
    require(
        x.rank > 2, f"channel_shuffle expects input with > 2 dims, but got input with sizes {listed(x.shape)}"
    )
    require(groups > 0, f"Number of groups to divide channels in must be positive. Value of groups:{groups}")
    batch, channels, *space = x.shape
    require(
        channels % groups == 0,
        f"Number of channels must be divisible by groups. Got {channels} channels and {groups} groups.",
    )
    grouped = x.reshape([batch, groups, channels // groups, math.prod(space)])
    return Out(grouped.transpose(1, 2).reshape(x.shape), order=g.format_of(x))
