"""Windows that slide over the last dims of a tensor, as convolution and pooling use them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from ..graph import Builder, Int, Value, select, smax
from ..graph.shapes import volume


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


class Window(NamedTuple):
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
        """As ONNX's Conv names them."""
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

    def taps(self, g: Builder, counts: Sequence[Int]) -> list[Value]:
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

    def unfold(self, g: Builder, x: Value) -> Value:
        """From (..., *sizes) to (..., taps, windows)."""
        counts = self.counts(x.shape[-self.dims :])
        padded = pad_planes(x, self.padding, self.padding)
        positions = flat_positions(self.taps(g, counts), padded.shape[-self.dims :])
        return padded.flatten(-self.dims).gather(-1, positions.transpose())

    def fold(self, g: Builder, columns: Value, counts: Sequence[Int], sizes: Sequence[Int]) -> Value:
        """From (..., taps, windows) to (..., *sizes), with a sum wherever windows overlap."""
        padded = [size + 2 * pad for size, pad in zip(sizes, self.padding, strict=True)]
        positions = flat_positions(self.taps(g, counts), padded).transpose().flatten()
        sums = scatter_sum(columns.flatten(-2), positions, volume(padded))
        return crop_planes(sums.reshape([*columns.shape[:-2], *padded]), self.padding, sizes)
