"""The checks of dtypes and scalars that PyTorch's elementwise kernels make after their shape rule."""

import math

import torch

from ..lower import Graph, Number, Value, hint, require


def require_dtype(g: Graph, supported: bool) -> None:
    require(supported, f"{g.op_name} is not implemented for {g.dtype}", NotImplementedError)


def require_float(g: Graph) -> None:
    require_dtype(g, g.dtype.is_floating_point)


def require_not_bool(g: Graph) -> None:
    require_dtype(g, g.dtype != torch.bool)


def number_of(scalar: Value) -> Number:
    """The number that a `Scalar` argument was given as, before it took the promoted dtype."""
    numbers = scalar.source("Cast").numbers  # A 16-bit one may have been widened.
    assert numbers is not None
    return numbers[0]


def require_fits(number: Number, dtype: torch.dtype, unless: Number = False) -> None:
    """Refuses a scalar that overflows `dtype`. As in PyTorch, an unsigned dtype wraps negative integers."""
    fits: Number
    if dtype in (torch.bool, torch.float64):
        return
    if dtype.is_floating_point:
        size = abs(number * 1.0)
        fits = (size <= torch.finfo(dtype).max) | (size == math.inf) | (size != size)
    else:
        limits = torch.iinfo(dtype)
        wraps = limits.min == 0 and not isinstance(hint(number), float)
        highest = min(limits.max, torch.iinfo(torch.int64).max)
        fits = (number >= (-highest if wraps else limits.min)) & (number <= highest)
    require(fits or unless, f"value cannot be converted to type {dtype} without overflow")
