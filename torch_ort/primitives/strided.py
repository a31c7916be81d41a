"""Reads and writes of a vector's elements at any strides."""

from collections.abc import Sequence
from typing import NamedTuple

import torch

from ..graph import Builder, Int, Primitive, Type, Value


class Strided(NamedTuple):
    """Where the elements of a view lie in a vector."""

    offset: Int
    shape: Sequence[Int]
    strides: Sequence[Int]

    def positions(self, g: Builder) -> Value:
        rank = len(self.shape)
        positions = g.scalar(self.offset, torch.int64)
        for dim, (size, stride) in enumerate(zip(self.shape, self.strides, strict=True)):
            positions = positions + (g.arange(size) * stride).reshape([size] + [1] * (rank - dim - 1))
        return positions

    def words(self, g: Builder) -> Value:
        """As csrc/kernels/strided.h takes it."""
        return g.ints([self.offset, *self.shape, *self.strides])


class ReadStrided(Primitive):
    """A view of the vector `whole`."""

    only_moves = True

    whole: Value
    view: Strided

    def results(self) -> list[Type]:
        return [(self.whole.dtype, self.view.shape)]

    def expand(self, g: Builder) -> Value:
        return self.whole.gather(0, self.view.positions(g))


class WriteStrided(Primitive):
    """The vector `whole`, with each of `values` written in turn to a view that does not overlap itself."""

    only_moves = True

    whole: Value
    views: Sequence[Strided]
    values: Sequence[Value]

    def results(self) -> list[Type]:
        return [(self.whole.dtype, self.whole.shape)]

    def expand(self, g: Builder) -> Value:
        whole = self.whole
        for view, value in zip(self.views, self.values, strict=True):
            whole = g.op("ScatterElements", whole, view.positions(g).flatten(), value.flatten())
        return whole
