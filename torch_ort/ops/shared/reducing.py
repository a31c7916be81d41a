"""What reductions share: checks and conversions of their arguments."""

from collections.abc import Sequence

import torch

from ...graph import HALVES
from ...lower import Graph, Value, require, wrap_dim
from ...primitives.sums import axes_of, reduced_shape


def dims_or_all(x: Value, dims: Sequence[int] | int | None) -> list[int]:
    """The dims that a reduction was asked for, where none means all."""
    wrapped = [wrap_dim(d, x.rank) for d in ([dims] if isinstance(dims, int) else dims or ())]
    for dim in wrapped:
        require(wrapped.count(dim) == 1, f"dim {dim} appears multiple times in the list of dims")
    return axes_of(x, wrapped or None)


def require_elements(name: str, x: Value, dim: int) -> None:
    """For reductions that have no value over nothing."""
    dim = wrap_dim(dim, x.rank)
    if x.rank:
        require(
            x.shape[dim] != 0, f"{name}(): Expected reduction dim {dim} to have non-zero size.", IndexError
        )


def accumulated_dtype(g: Graph, dtype: torch.dtype | None) -> torch.dtype:
    """That of a sum or product: the one asked for, or else int64 for integers."""
    return dtype or (g.dtype if g.dtype.is_floating_point else torch.int64)


def converted(g: Graph, x: Value, dtype: torch.dtype | None) -> Value:
    """The first operand as it is in `dtype`, with 16-bit floats widened again."""
    if dtype is None or dtype == g.dtype:
        return x
    return x.cast(dtype).cast(torch.float32 if dtype in HALVES else dtype)


def at_least_vector(x: Value, dim: int) -> tuple[Value, int]:
    """`x` with at least one dim, and `dim` counted from the front."""
    return x if x.rank else x.reshape([1]), wrap_dim(dim, x.rank)


def picked(x: Value, dim: int, index: Value, keepdim: bool) -> tuple[Value, Value]:
    """The values and indices that a reduction returns, given one `index` along `dim` of `at_least_vector`."""
    vector, dim = at_least_vector(x, dim)
    shape = reduced_shape(x, [dim], keepdim)
    return vector.pick(dim, index).reshape(shape), index.reshape(shape)
