"""Linear maps along one dim, in which each result is a weighted sum of a few elements.

Average pooling and interpolation are one such map for each dim, and their gradients are the transposed maps.
A dense matrix would do the same sums, but would spread a NaN over its whole row.
"""

from collections.abc import Sequence
from typing import NamedTuple

from ..lower import Graph, Int, Value
from ._sums import total
from ._windows import pad_planes, scatter_sum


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


def _apply(g: Graph, x: Value, dim: int, taps: Taps, transposed: bool) -> Value:
    twin = (_scatter if transposed else _gather)(x, dim, taps)
    if not x.is_float:
        return twin
    inputs = [x, taps.positions, g.ints([taps.size]), *([] if taps.weights is None else [taps.weights])]
    return g.kernel("Resample", inputs, [twin], dim=x.rank + dim, transposed=int(transposed))[0]


def resample(g: Graph, x: Value, maps: Sequence[Taps]) -> Value:
    """Applies `maps` to the last dims of `x`."""
    for dim in range(-1, -len(maps) - 1, -1):
        x = _apply(g, x, dim, maps[dim], transposed=False)
    return x


def resample_backward(g: Graph, grad: Value, maps: Sequence[Taps]) -> Value:
    for dim in range(-len(maps), 0):
        grad = _apply(g, grad, dim, maps[dim], transposed=True)
    return grad
