"""The largest and smallest elements and their indices. As in PyTorch, and not in ORT, NaN wins."""

import math

import torch

from ..graph import Builder, Primitive, Type, Value
from .sums import Dims, any_of, in_stored_order, reduced_shape


class Extreme(Primitive):
    """Of the floats `x` over the sorted `axes`, which it keeps. Neither is empty."""

    x: Value
    axes: list[int]
    largest: bool
    needs_nan: bool
    """If not, a NaN may be missed."""

    def results(self) -> list[Type]:
        return [(self.x.dtype, reduced_shape(self.x, self.axes, True))]

    def expand(self, g: Builder) -> Value:
        y = self.x.reduce("ReduceMax" if self.largest else "ReduceMin", self.axes, True)
        return g.where(any_of(self.x.isnan(), self.axes, True), math.nan, y) if self.needs_nan else y


class ExtremeIndex(Primitive):
    """The index of the first NaN, or else of the first largest or smallest, along `dim`, which it keeps."""

    x: Value
    dim: int
    largest: bool

    def results(self) -> list[Type]:
        return [(torch.int64, reduced_shape(self.x, [self.dim], True))]

    def expand(self, g: Builder) -> Value:
        def first(op: str, x: Value) -> Value:
            return g.op(op, x, shape=self.results()[0][1], dtype=torch.int64, axis=self.dim, keepdims=1)

        index = first("ArgMax" if self.largest else "ArgMin", self.x)
        if not self.x.is_float:
            return index
        nan = self.x.isnan()
        return g.where(any_of(nan, [self.dim], True), first("ArgMax", nan.cast(torch.float32)), index)


def extreme(
    x: Value, largest: bool, dims: Dims = None, keepdim: bool = False, needs_nan: bool = True
) -> Value:
    """The largest or smallest of `x` over `dims`, none of which may be empty."""

    def reduce(x: Value, axes: list[int], keepdim: bool) -> Value:
        if x.dtype == torch.bool:
            return any_of(x, axes, keepdim) if largest else ~any_of(~x, axes, keepdim)
        if not (x.is_float and axes) or x.is_empty:
            return x.reduce("ReduceMax" if largest else "ReduceMin", axes, keepdim)
        return Extreme(x, axes, largest, needs_nan).output.reshape(reduced_shape(x, axes, keepdim))

    return in_stored_order(reduce, x, dims, keepdim)


def shift_for_exp(x: Value, dims: Dims) -> Value:
    """The largest over `dims`, which are kept. A NaN need not show here, as it will in the sum."""
    return extreme(x, True, dims, keepdim=True, needs_nan=False)


def extreme_index(x: Value, largest: bool, dim: int) -> Value:
    return ExtremeIndex(x, dim, largest).output
