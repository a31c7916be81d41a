"""Arithmetic on symbolic shapes."""

import math
from collections.abc import Sequence
from typing import TypeAlias

from .symbols import Int, hint, holds, known, select

Shape: TypeAlias = tuple[Int, ...]


def volume(sizes: Sequence[Int]) -> Int:
    return math.prod(sizes)  # type: ignore[type-var]


def same(a: Sequence[Int], b: Sequence[Int]) -> bool:
    """Whether two shapes are equal, as the condition of a shortcut (see `holds`)."""
    return [hint(n) for n in a] == [hint(n) for n in b] and all(m == n for m, n in zip(a, b, strict=True))


def _broadcast_size(a: Int, b: Int, dim: int) -> Int:
    a, b = known(a), known(b)
    if a is b or (isinstance(b, int) and b == 1):
        return a
    if isinstance(a, int) and a == 1:
        return b
    if hint(a) != 1 and holds(a == b):
        return known(a)
    if not (a == b) | (a == 1) | (b == 1):
        raise RuntimeError(
            f"The size of tensor a ({a}) must match the size of tensor b ({b}) "
            f"at non-singleton dimension {dim}"
        )
    return select(a == 1, b, a)


def broadcast(*shapes: Sequence[Int]) -> Shape:
    """The shape that `shapes` broadcast to. Raises as PyTorch does if there is none."""
    rank = max(map(len, shapes), default=0)
    result: list[Int] = [1] * rank
    for shape in shapes:
        for dim, size in enumerate(shape, rank - len(shape)):
            result[dim] = _broadcast_size(result[dim], size, dim)
    return tuple(result)


def wrap_dim(dim: int, rank: int) -> int:
    """`dim` counted from the front. A 0-dim tensor accepts 0 and -1, as in PyTorch."""
    rank = max(rank, 1)
    if not -rank <= dim < rank:
        raise IndexError(
            f"Dimension out of range (expected to be in range of [{-rank}, {rank - 1}], but got {dim})"
        )
    return dim % rank


def dense_strides(shape: Sequence[Int], order: Sequence[int]) -> Shape:
    """The strides of a dense tensor whose dims lie in `order`, outermost first."""
    strides: list[Int] = [1] * len(shape)
    extent: Int = 1
    for dim in reversed(order):
        strides[dim] = extent
        extent = extent * select(shape[dim] == 0, 1, shape[dim])
    return tuple(strides)


def inverse(order: Sequence[int]) -> list[int]:
    """The permutation that undoes `order`."""
    return sorted(range(len(order)), key=order.__getitem__)
