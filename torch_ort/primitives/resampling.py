"""Linear maps along one dim, in which each result is a weighted sum of a few elements.

Average pooling and interpolation are one such map for each dim, and their gradients are the transposed maps.
A dense matrix would do the same sums, but would spread a NaN over its whole row.
"""

from collections.abc import Sequence
from typing import NamedTuple

from ..graph import Builder, Int, Primitive, Type, Value
from .sums import total
from .windows import pad_planes, scatter_sum


class Taps(NamedTuple):
    positions: Value
    """(results, taps), from 0 to `size`, which stands for no element."""
    size: Int
    weights: Value | None = None
    """Shaped like `positions`. By default ones."""
    is_full: bool = False
    """Whether each tap has an element."""


def _gather(x: Value, dim: int, taps: Taps) -> Value:
    trailing = [0] * (-dim - 1)
    source = x if taps.is_full else pad_planes(x, [0, *trailing], [1, *trailing])
    terms = source.gather(dim, taps.positions)
    if taps.weights is not None:
        terms = terms * taps.weights.reshape([*taps.weights.shape, *[1] * len(trailing)])
    width = taps.positions.shape[1]
    if isinstance(width, int) and width == 1:
        return terms.squeeze(dim)
    return terms.reduce("ReduceSum", [dim]) if x.is_float else total(terms, [dim])


def _scatter(grad: Value, dim: int, taps: Taps) -> Value:
    terms = grad.movedim(dim, -1).unsqueeze(-1)
    terms = (
        terms.expand([*terms.shape[:-2], *taps.positions.shape])
        if taps.weights is None
        else terms * taps.weights
    )
    sums = scatter_sum(terms.flatten(-2), taps.positions.flatten(), taps.size + int(not taps.is_full))
    return sums.narrow(-1, 0, taps.size).movedim(-1, dim)


class Resample(Primitive):
    """Applies `taps`, or the transposed map, to the `dim` of `x`, which counts from the end."""

    x: Value
    dim: int
    taps: Taps
    is_transposed: bool

    def results(self) -> list[Type]:
        shape = list(self.x.shape)
        shape[self.dim] = self.taps.size if self.is_transposed else self.taps.positions.shape[0]
        return [(self.x.dtype, shape)]

    def expand(self, g: Builder) -> Value:
        return (_scatter if self.is_transposed else _gather)(self.x, self.dim, self.taps)


def resample(x: Value, maps: Sequence[Taps]) -> Value:
    """Applies `maps` to the last dims of `x`."""
    for dim in range(-1, -len(maps) - 1, -1):
        x = Resample(x, dim, maps[dim], is_transposed=False).output
    return x


def resample_backward(grad: Value, maps: Sequence[Taps]) -> Value:
    for dim in range(-len(maps), 0):
        grad = Resample(grad, dim, maps[dim], is_transposed=True).output
    return grad
