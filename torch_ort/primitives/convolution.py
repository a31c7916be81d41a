"""Convolution in one to three dims, its gradients, and the patches that it is a product with."""

from collections.abc import Sequence
from typing import Any

import torch

from ..graph import Builder, Int, Primitive, Type, Value
from ..graph.shapes import volume
from .sums import total
from .windows import Window, crop_planes, flat_positions, pad_planes


def _by_group(x: Value, dim: int, groups: int) -> Value:
    """Splits the channels at `dim` into (groups, channels), and flattens what follows them."""
    return x.reshape([*x.shape[:dim], groups, x.shape[dim] // groups, volume(x.shape[dim + 1 :])])


def add_bias(y: Value, bias: Value | None) -> Value:
    return y if bias is None else y + bias.reshape([y.shape[1]] + [1] * (y.rank - 2))


class Convolution(Primitive):
    x: Value
    weight: Value
    bias: Value | None
    window: Window
    groups: int
    end_padding: Sequence[int]
    """That after each dim. The window's own then comes only before."""
    may_approximate: bool
    """Whether `torch.set_float32_matmul_precision` allowed that."""

    def results(self) -> list[Type]:
        edges = zip(self.x.shape[2:], self.window.padding, self.end_padding, strict=True)
        counts = self.window.counts([size + (after - before) for size, before, after in edges])
        return [(self.x.dtype, (self.x.shape[0], self.weight.shape[0], *counts))]

    def as_conv(self, g: Builder) -> Value:
        pads = [*self.window.padding, *self.end_padding]
        attributes: dict[str, Any] = self.window.attributes | {"pads": pads}
        return g.op("Conv", *self.operands, shape=self.results()[0][1], group=self.groups, **attributes)

    def expand(self, g: Builder) -> Value:
        window, groups, ((dtype, shape),) = self.window, self.groups, self.results()
        if dtype == torch.float32:
            return self.as_conv(g)
        # ORT's CPU provider has Conv for no other dtype.
        filters, padded = (
            _by_group(self.weight, 0, groups),
            pad_planes(self.x, window.padding, self.end_padding),
        )
        columns = window._replace(padding=[0] * window.dims).unfold(g, padded)
        columns = columns.reshape([shape[0], groups, filters.shape[2], volume(shape[2:])])
        return add_bias((filters @ columns).reshape(shape), self.bias)


class ConvolutionInputGradient(Primitive):
    """For an input whose planes have `sizes`. It is also the transposed convolution."""

    grad: Value
    weight: Value
    sizes: Sequence[Int]
    window: Window
    groups: int

    def results(self) -> list[Type]:
        return [(self.grad.dtype, (self.grad.shape[0], self.weight.shape[1] * self.groups, *self.sizes))]

    def expand(self, g: Builder) -> Value:
        grad, weight, sizes, window, groups = self.grad, self.weight, self.sizes, self.window, self.groups
        planes, counts = (grad.shape[0], weight.shape[1] * groups), grad.shape[2:]
        if grad.dtype != torch.float32:
            columns = _by_group(weight, 0, groups).transpose() @ _by_group(grad, 1, groups)
            return window.fold(
                g, columns.reshape([*planes, volume(window.kernel), volume(counts)]), counts, sizes
            )
        # How much of the input lies past the last window depends on its size, which an attribute must not.
        reach, attributes = window.extents(counts), window.attributes | {"pads": None}
        whole = g.op("ConvTranspose", grad, weight, shape=(*planes, *reach), group=groups, **attributes)
        rest = [
            size + 2 * pad - extent for size, pad, extent in zip(sizes, window.padding, reach, strict=True)
        ]
        if max(*window.stride, *window.dilation) > 1:
            whole = pad_planes(whole, [0] * window.dims, rest)
        return crop_planes(whole, window.padding, sizes)


class ConvolutionWeightGradient(Primitive):
    grad: Value
    x: Value
    window: Window
    groups: int

    def results(self) -> list[Type]:
        return [(self.x.dtype, (self.grad.shape[1], self.x.shape[1] // self.groups, *self.window.kernel))]

    def expand(self, g: Builder) -> Value:
        """A product for each position in the kernel's first dim, so only a part is unfolded at once."""
        grad, x, window, groups = self.grad, self.x, self.window, self.groups
        (batch, filters, *counts), channels = grad.shape, x.shape[1] // groups
        windows, taps = batch * volume(counts), volume(window.kernel[1:])
        padded = pad_planes(x, window.padding, window.padding)
        first, *others = window.taps(g, counts)
        positions = flat_positions([first.narrow(1, 0, 1), *others], padded.shape[2:])
        step = window.dilation[0] * volume(padded.shape[3:])
        tables = [positions + step * i for i in range(window.kernel[0])]
        # Gather is quick only on whole rows, so the channels go last; if a group has just one, the groups do.
        if channels == 1 and groups > 1:
            pixels = padded.flatten(2).transpose()
            rows = _by_group(grad, 1, groups).permute([0, 3, 2, 1])
            rows = rows.reshape([windows, filters // groups, 1, groups])
            parts = [
                total(rows * pixels.gather(1, t).reshape([windows, 1, taps, groups]), [0]) for t in tables
            ]
            sums = g.concat(parts, 1).movedim(2, 0)
        else:
            pixels = _by_group(padded, 1, groups).permute([1, 0, 3, 2])
            rows = _by_group(grad, 1, groups).permute([1, 2, 0, 3]).flatten(2)
            parts = [rows @ pixels.gather(2, t).reshape([groups, windows, taps * channels]) for t in tables]
            sums = g.concat(parts, 2)
        return sums.reshape([filters, *window.kernel, channels]).movedim(-1, 1)


class UnfoldPatches(Primitive):
    """From (..., *sizes) to (..., *kernel, *counts)."""

    x: Value
    window: Window

    def results(self) -> list[Type]:
        lead, sizes = self.x.shape[: -self.window.dims], self.x.shape[-self.window.dims :]
        return [(self.x.dtype, (*lead, *self.window.kernel, *self.window.counts(sizes)))]

    def expand(self, g: Builder) -> Value:
        return self.window.unfold(g, self.x).reshape(self.results()[0][1])


class FoldPatches(Primitive):
    """From (..., *kernel, *counts) to (..., *sizes), with a sum wherever windows overlap."""

    x: Value
    window: Window
    sizes: Sequence[Int]

    def results(self) -> list[Type]:
        return [(self.x.dtype, (*self.x.shape[: -2 * self.window.dims], *self.sizes))]

    def expand(self, g: Builder) -> Value:
        dims, shape = self.window.dims, self.x.shape
        columns = self.x.reshape([*shape[: -2 * dims], volume(self.window.kernel), volume(shape[-dims:])])
        columns = columns if columns.is_float else columns.cast(torch.int32)
        return self.window.fold(g, columns, shape[-dims:], self.sizes).cast(self.x.dtype)
