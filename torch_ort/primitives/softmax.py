"""Softmax, the form of it that attention needs, and its gradient."""

import math

from ..graph import Builder, Primitive, Type, Value, widened
from ..graph.shapes import wrap_dim
from .extremes import shift_for_exp
from .sums import any_of, total


def shifted_logsumexp(x: Value, dim: int) -> tuple[Value, Value]:
    """The largest element along `dim`, and the logsumexp of what is left once it is taken off."""
    top = shift_for_exp(x, [dim])
    return top, total((x - top).exp(), [dim], keepdim=True).log()


class Softmax(Primitive):
    """Along a `dim` that counts from the front."""

    x: Value
    dim: int

    def results(self) -> list[Type]:
        return [(self.x.dtype, self.x.shape)]

    def expand(self, g: Builder) -> Value:
        return g.op("Softmax", self.x, axis=self.dim)


def plain_softmax(x: Value, dim: int) -> Value:
    if not x.rank:
        return plain_softmax(x.reshape([1]), 0).reshape([])
    return Softmax(x, wrap_dim(dim, x.rank)).output


class SafeSoftmax(Primitive):
    """Softmax and logsumexp over the last dim of an `x` that is not empty. A row of -inf gives 0 for both."""

    x: Value

    def results(self) -> list[Type]:
        return [(self.x.dtype, self.x.shape), (widened(self.x.dtype), self.x.shape[:-1])]

    def expand(self, g: Builder) -> list[Value]:
        is_open = any_of(self.x.ne(-math.inf), [-1], keepdim=True)
        top, rest = shifted_logsumexp(self.x, -1)
        return [g.where(is_open, plain_softmax(self.x, -1), 0), g.where(is_open, top + rest, 0).squeeze(-1)]


class SoftmaxGradient(Primitive):
    """That of the input, given the softmax `y` along `dim`."""

    grad: Value
    y: Value
    dim: int

    def results(self) -> list[Type]:
        return [(self.y.dtype, self.y.shape)]

    def expand(self, g: Builder) -> Value:
        return self.y * (self.grad - total(self.grad * self.y, [self.dim], keepdim=True))
