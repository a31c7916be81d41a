"""Checking indices, reading and writing at them, and choosing by a mask."""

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
    """`index`, whose last dim is laid along `dim`, repeated over the rest of `shape`."""
    return index.reshape([1] * (dim + 1 - index.rank) + [*index.shape] + [1] * len(shape[dim + 1 :])).expand(
        shape
    )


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


class GatherSlices(Primitive):
    """The slices of `x` along `dim` that `index` names, which is in range."""

    only_moves = True

    x: Value
    dim: int
    index: Value
    """A vector, or one for each place in the dims before `dim`."""

    def results(self) -> list[Type]:
        shape = self.x.shape
        return [(self.x.dtype, (*shape[: self.dim], self.index.shape[-1], *shape[self.dim + 1 :]))]

    def expand(self, g: Builder) -> Value:
        if self.index.rank == 1:
            return self.x.gather(self.dim, self.index)
        return self.x.pick(self.dim, along(self.index, self.dim, self.results()[0][1]))


class ScatterSlices(Primitive):
    """Writes or reduces each slice of `source` along `dim` into the slice of `x` that `index` names."""

    x: Value
    dim: int
    index: Value
    """A vector, or one for each place in the dims before `dim`."""
    source: Value
    reduction: str | None
    """As `scatter` takes it."""
    may_miss: bool = False
    """For a sum: whether an index may be out of range, and then adds nothing."""

    @property
    def only_moves(self) -> bool:  # type: ignore[override]
        return self.reduction is None and self.index.rank == 1

    def results(self) -> list[Type]:
        return [(self.x.dtype, self.x.shape)]

    def expand(self, g: Builder) -> Value:
        index, source = self.index, self.source
        if self.may_miss:
            index = g.op("Clip", index, 0, self.x.shape[self.dim] - 1)
            source = g.where(along(index.eq(self.index), self.dim, source.shape), source, 0)
        return scatter(g, self.x, self.dim, along(index, self.dim, source.shape), source, self.reduction)


class TruePositions(Primitive):
    """The first `count` positions at which the vector `mask` is true, then -1."""

    mask: Value
    count: Int

    def results(self) -> list[Type]:
        return [(torch.int64, (self.count,))]

    def expand(self, g: Builder) -> Value:
        # NonZero would give the graph a shape that depends on data, which few providers accept.
        places = g.op("CumSum", self.mask.cast(torch.int64), 0)
        places = g.where(self.mask & (places <= self.count), places, 0)
        missing = g.full([self.count + 1], -1, torch.int64)
        return scatter(g, missing, 0, places, g.arange(self.mask.numel)).slice(0, 1, self.count + 1)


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
