"""Checking indices, writing at them, and choosing by a mask."""

from collections.abc import Sequence

import torch

from ..graph import Builder, Int, Primitive, Type, Value, smax

FLAG: Type = (torch.int32, (1,))
"""The type of the value that says whether a check on data failed."""


def failure_flag(ok: Value) -> Value:
    """Positive unless all of `ok` is true."""
    return (~ok).cast(torch.int32).reduce("ReduceMax").reshape([1])


class CheckedIndex(Primitive):
    """The int64 `index` within [0, size), and the flag of the check that it was."""

    index: Value
    size: Int
    wrap: bool
    """Whether a negative index counts from the end."""

    def results(self) -> list[Type]:
        return [(torch.int64, self.index.shape), FLAG]

    def expand(self, g: Builder) -> list[Value]:
        index = g.where(self.index < 0, self.index + self.size, self.index) if self.wrap else self.index
        safe = g.op("Clip", index, 0, smax(self.size - 1, 0))
        return [safe, failure_flag(safe.eq(index) & (index < self.size))]


def along(index: Value, dim: int, shape: Sequence[Int]) -> Value:
    """The vector `index` laid along `dim`, and repeated over the rest of `shape`."""
    return index.reshape([n if d == dim else 1 for d, n in enumerate(shape)]).expand(shape)


def scatter(
    g: Builder, x: Value, dim: int, index: Value, source: Value, reduction: str | None = None
) -> Value:
    """ONNX ScatterElements. `reduction` is "add", "mul", "max" or "min"; with none, the last write wins."""
    # ScatterND needs fewer indices, but it loses updates to repeated ones when threaded.
    if x.dtype == torch.bool and reduction in ("max", "min"):
        reduction = "add" if reduction == "max" else "mul"
    result = g.op("ScatterElements", x, index, source, axis=dim, reduction=reduction)
    if x.is_float and reduction in ("max", "min"):  # ORT drops NaN here.
        nans = scatter(g, x.isnan(), dim, index, source.isnan(), "add")
        result = g.where(nans, torch.nan, result)
    return result


class ScatterSlices(Primitive):
    """Writes or adds each slice of `source` along `dim` to the slice of `x` that `index` names."""

    x: Value
    dim: int
    index: Value
    source: Value
    accumulate: bool

    def results(self) -> list[Type]:
        return [(self.x.dtype, self.x.shape)]

    def expand(self, g: Builder) -> Value:
        index = along(self.index, self.dim, self.source.shape)
        return scatter(g, self.x, self.dim, index, self.source, "add" if self.accumulate else None)


class Choose(Primitive):
    """The float `a` where `condition` holds and `b` elsewhere, with the sign of a zero kept."""

    condition: Value
    a: Value
    b: Value
    shape: Sequence[Int]
    """The one that they broadcast to."""

    def results(self) -> list[Type]:
        return [(self.a.dtype, self.shape)]

    def expand(self, g: Builder) -> Value:
        # ORT's Where keeps a -0 only in its last operand.
        return g.where(~self.condition, 1, self.a) * g.where(self.condition, 1, self.b)
