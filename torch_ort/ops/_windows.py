"""Windows that slide over the last dims of a tensor, as convolution and pooling use them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from ..lower import Graph, Int, Value, require, select, smax


def volume(sizes: Sequence[Int]) -> Int:
    return math.prod(sizes)  # type: ignore[type-var]


def per_dim(numbers: Sequence[int], dims: int, name: str) -> list[int]:
    """One of `numbers` for each dim, where a single one stands for all."""
    require(
        len(numbers) in (1, dims),
        f"expected {name} to be a single integer value or a list of {dims} values, but got {name}={numbers}",
    )
    return list(numbers) * (dims // len(numbers))


def require_dtype(g: Graph, x: Value, *others: torch.dtype) -> None:
    """Refuses an operand that is neither floating-point nor of one of the `others`."""
    message = f'"{g.op_name}" not implemented for {x.dtype}'
    require(x.is_float or x.dtype in others, message, NotImplementedError)


def require_same_dtype(g: Graph, x: Value, other: Value, name: str) -> None:
    wanted, found = g.dtype_of(x), g.dtype_of(other)
    require(wanted == found, f"{g.op_name}: expected dtype {wanted} for `{name}` but got dtype {found}")


def require_shape(g: Graph, x: Value, shape: Sequence[Int], name: str) -> None:
    fits = x.rank == len(shape) and all(a == b for a, b in zip(x.shape, shape, strict=True))
    require(fits, f"{g.op_name}: expected `{name}` to have size {list(shape)}, but got {list(x.shape)}")


def require_planes(g: Graph, x: Value, dims: int) -> None:
    """Requires channels of `dims` dims each, in a batch or not. Only the batch may be empty."""
    require(
        x.rank in (dims + 1, dims + 2) and volume(x.shape[-dims - 1 :]) != 0,
        f"{g.op_name}: Expected {dims + 1}D or {dims + 2}D (batch mode) tensor with possibly 0 batch size "
        f"and other non-zero dimensions for input, but got: {list(x.shape)}",
    )


def plane_order(g: Graph, x: Value, dims: int) -> list[int] | None:
    """The layout of a result that keeps the memory format of `x`."""
    return g.format_of(x) if x.rank == dims + 2 else None


def pad_planes(x: Value, before: Sequence[Int], after: Sequence[Int], fill: float = 0) -> Value:
    """Pads the last dims of `x`."""
    if all(isinstance(n, int) and n == 0 for n in (*before, *after)):
        return x
    lead: list[Int] = [0] * (x.rank - len(before))
    shape = [a + n + b for a, n, b in zip([*lead, *before], x.shape, [*lead, *after], strict=True)]
    return x.g.op("Pad", x, x.g.ints([*lead, *before, *lead, *after]), fill, shape=shape)


def crop_planes(x: Value, starts: Sequence[Int], sizes: Sequence[Int]) -> Value:
    for dim, (start, size) in enumerate(zip(starts, sizes, strict=True), -len(sizes)):
        x = x.narrow(dim, start, size)
    return x


def flat_positions(tables: Sequence[Value], sizes: Sequence[Int]) -> Value:
    """Joins a table of (..., windows, taps) positions for each dim into one for the flattened plane."""
    flat = tables[0]
    for table, size in zip(tables[1:], sizes[1:], strict=True):
        flat = (flat * size).unsqueeze(-3, -1) + table.unsqueeze(-4, -2)
        flat = flat.flatten(-4, -3).flatten(-2, -1)
    return flat


def scatter_sum(values: Value, positions: Value, size: Int) -> Value:
    """Adds `values` up at `positions`, which broadcast to them, in a last dim of `size`."""
    zeros = values.g.full([*values.shape[:-1], size], 0, values.dtype)
    return values.g.op(
        "ScatterElements", zeros, positions.expand(values.shape), values, axis=-1, reduction="add"
    )


@dataclass(frozen=True)
class Window:
    kernel: Sequence[Int]
    stride: Sequence[int]
    padding: Sequence[int]
    dilation: Sequence[int]

    @property
    def dims(self) -> int:
        return len(self.kernel)

    @property
    def spans(self) -> list[Int]:
        return [(k - 1) * d + 1 for k, d in zip(self.kernel, self.dilation, strict=True)]

    @property
    def attributes(self) -> dict[str, Any]:
        """Those of ONNX's Conv, and of our own kernels."""
        return {"strides": self.stride, "pads": [*self.padding, *self.padding], "dilations": self.dilation}

    def counts(self, sizes: Sequence[Int], ceil_mode: bool = False) -> list[Int]:
        """How many windows fit along each dim."""
        counts = []
        for size, span, stride, pad in zip(sizes, self.spans, self.stride, self.padding, strict=True):
            last = (size + 2 * pad - span + (stride - 1 if ceil_mode else 0)) // stride
            # A window may not start in the padding at the end.
            counts.append(select(last * stride >= size + pad, last, last + 1) if ceil_mode else last + 1)
        return counts

    def extents(self, counts: Sequence[Int]) -> list[Int]:
        """How far that many windows reach, padding included."""
        return [(n - 1) * s + span for n, s, span in zip(counts, self.stride, self.spans, strict=True)]

    def taps(self, g: Graph, counts: Sequence[Int]) -> list[Value]:
        """For each dim, a table of (windows, taps) positions, counted from the start of the padding."""
        return [
            (g.arange(count) * stride).unsqueeze(1) + g.arange(kernel) * dilation
            for count, kernel, stride, dilation in zip(
                counts, self.kernel, self.stride, self.dilation, strict=True
            )
        ]

    def cover(self, x: Value, counts: Sequence[Int], fill: float) -> Value:
        """`x` padded so far that `counts` windows fit with no padding of their own."""
        ends = zip(self.extents(counts), x.shape[-self.dims :], self.padding, strict=True)
        return pad_planes(x, self.padding, [smax(extent - size - pad, 0) for extent, size, pad in ends], fill)

    def unfold(self, g: Graph, x: Value) -> Value:
        """From (..., *sizes) to (..., taps, windows)."""
        counts = self.counts(x.shape[-self.dims :])
        padded = pad_planes(x, self.padding, self.padding)
        positions = flat_positions(self.taps(g, counts), padded.shape[-self.dims :])
        return padded.flatten(-self.dims).gather(-1, positions.transpose())

    def fold(self, g: Graph, columns: Value, counts: Sequence[Int], sizes: Sequence[Int]) -> Value:
        """From (..., taps, windows) to (..., *sizes), with a sum wherever windows overlap."""
        padded = [size + 2 * pad for size, pad in zip(sizes, self.padding, strict=True)]
        positions = flat_positions(self.taps(g, counts), padded).transpose().flatten()
        sums = scatter_sum(columns.flatten(-2), positions, volume(padded))
        return crop_planes(sums.reshape([*columns.shape[:-2], *padded]), self.padding, sizes)
