"""The checks of dtypes, shapes and scalars that PyTorch's kernels make after their shape rule."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import torch

from ...lower import Graph, Int, Number, Value, hint, require, smax, smin

_NAMES = {
    torch.float64: "Double",
    torch.float32: "Float",
    torch.float16: "Half",
    torch.bfloat16: "BFloat16",
    torch.int64: "Long",
    torch.int32: "Int",
    torch.int16: "Short",
    torch.int8: "Char",
    torch.uint8: "Byte",
    torch.bool: "Bool",
}


def type_name(dtype: torch.dtype) -> str:
    """`dtype` as PyTorch's kernels name it in errors."""
    return _NAMES.get(dtype, str(dtype))


def require_dtype(g: Graph, supported: bool) -> None:
    require(supported, f"{g.op_name} is not implemented for {g.dtype}", NotImplementedError)


def require_float(g: Graph, *others: torch.dtype) -> None:
    """Refuses an op whose dtype is neither floating-point nor one of the `others`."""
    require_dtype(g, g.dtype.is_floating_point or g.dtype in others)


def require_not_bool(g: Graph) -> None:
    require_dtype(g, g.dtype != torch.bool)


def require_operands(g: Graph, dtype: torch.dtype, *operands: Value | None) -> None:
    for found in (g.dtype_of(x) for x in operands if x is not None):
        if found != dtype:
            raise RuntimeError(
                f"{g.op_name}: its operands must have the same dtype: "
                f"expected scalar type {type_name(dtype)} but found {type_name(found)}"
            )


def require_same_dtype(g: Graph, first: Value, *others: Value | None) -> None:
    require_operands(g, g.dtype_of(first), *others)


def parameter_dtype(g: Graph, x: Value, *parameters: Value | None) -> torch.dtype:
    """The dtype of a norm's parameters and statistics: that of `x`, or float32 if `x` has 16 bits."""
    require_float(g)
    own = g.dtype_of(x)
    dtype = next((g.dtype_of(p) for p in parameters if p is not None), own)
    require(
        dtype in (own, x.dtype),
        f"mixed dtype: expect parameter to have scalar type of {type_name(x.dtype)}, not {type_name(dtype)}",
    )
    require_operands(g, dtype, *parameters)
    return dtype


def number_of(scalar: Value) -> Number:
    """The number that a `Scalar` argument was given as, before it took the promoted dtype."""
    numbers = scalar.source("Cast").numbers  # A 16-bit one may have been widened.
    assert numbers is not None
    return numbers[0]


def _limits(dtype: torch.dtype) -> tuple[int, int]:
    """The lowest and highest integers of `dtype` that a scalar, which is an int64, can name."""
    limits = torch.iinfo(dtype)
    return limits.min, min(limits.max, torch.iinfo(torch.int64).max)


def require_fits(number: Number, dtype: torch.dtype, unless: Number = False) -> None:
    """Refuses a scalar that overflows `dtype`. As in PyTorch, an unsigned dtype wraps negative integers."""
    fits: Number
    if dtype in (torch.bool, torch.float64):
        return
    if dtype.is_floating_point:
        size = abs(number * 1.0)
        fits = (size <= torch.finfo(dtype).max) | (size == math.inf) | (size != size)
    else:
        lowest, highest = _limits(dtype)
        wraps = lowest == 0 and not isinstance(hint(number), float)
        fits = (number >= (-highest if wraps else lowest)) & (number <= highest)
    require(fits or unless, f"value cannot be converted to type {dtype} without overflow")


def within_range(bound: Any, dtype: torch.dtype, side: Literal["min", "max"]) -> Any:
    """A bound for integers, moved to the end of their range if none of them could pass it."""
    lowest, highest = _limits(dtype)
    fits = bound <= highest if side == "min" else bound >= lowest
    require(fits, f"Clamp {side} value {bound} is outside the range of {dtype}")
    return smin(smax(bound, lowest), highest)


def require_shape(g: Graph, x: Value, shape: Sequence[Int], name: str) -> None:
    fits = x.rank == len(shape) and all(a == b for a, b in zip(x.shape, shape, strict=True))
    require(fits, f"{g.op_name}: expected `{name}` to have size {list(shape)}, but got {list(x.shape)}")
