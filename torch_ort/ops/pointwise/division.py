"""Quotients, remainders and common divisors."""

import torch

from ...lower import Graph, Value, composite, holds, lowering, require
from ...primitives.elementary import floor, trunc
from ..shared.checks import require_not_bool

aten = torch.ops.aten


def _safe_divisor(g: Graph, a: Value, b: Value) -> Value:
    """The integer `b`, with 1 in place of 0, which is an error, and of -1, which can crash the process."""
    require_not_bool(g)
    highest = min(torch.iinfo(b.dtype).max, torch.iinfo(torch.int64).max)
    if b.numbers is not None and all(holds((n >= 1) & (n <= highest)) for n in b.numbers):
        return b
    if not a.is_empty and not b.is_empty:
        g.check(b.ne(0), "ZeroDivisionError")
    return g.where(b.eq(0) | b.eq(-1) if b.dtype.is_signed else b.eq(0), 1, b)


def _truncated_quotient(g: Graph, a: Value, b: Value) -> Value:
    if a.is_float:
        # PyTorch rounds a 16-bit quotient before it truncates, unless the divisor is a scalar.
        return trunc((a / b).cast(g.dtype).cast(a.dtype) if b.rank else a / b)
    divisor = _safe_divisor(g, a, b)
    return a / b if divisor is b else g.where(divisor.eq(b), a / divisor, a * b)


def _signs_differ(rest: Value, divisor: Value) -> Value:
    return rest.ne(0) & ((rest < 0) ^ (divisor < 0))


@lowering(aten.div.Tensor, elementwise=True, promote="float", factor="b")
def div(g: Graph, a: Value, b: Value) -> Value:
    return a / b


@lowering(aten.div.Tensor_mode, elementwise=True, factor="b")
def div_and_round(g: Graph, a: Value, b: Value, rounding_mode: str | None) -> Value:
    if rounding_mode is not None:
        return (floor_divide if rounding_mode == "floor" else _truncated_quotient)(g, a, b)
    if a.is_float:
        return a / b
    # A number takes the float dtype at once, as the integers' own may be too narrow for it.
    dtype = torch.float64 if g.results[0] and g.results[0].dtype == torch.float64 else torch.float32
    a, b = (
        g.numbers(x.numbers, dtype, ()) if x.numbers and x not in g.views else x.cast(dtype) for x in (a, b)
    )
    return a / b


@lowering(aten.floor_divide, elementwise=True, factor="b")
def floor_divide(g: Graph, a: Value, b: Value) -> Value:
    rest = fmod(g, a, b)
    excess = _signs_differ(rest, b).cast(a.dtype)
    if not a.is_float:
        return _truncated_quotient(g, a, b) - excess
    # As in Python: `a / b` alone may round up to a whole number.
    quotient = (a - rest) / b - excess
    whole = floor(quotient) + (quotient - floor(quotient) > 0.5).cast(a.dtype)
    return g.where(b.eq(0), a / b, g.where(quotient.ne(0), whole, a / b * 0))


@lowering(aten.fmod.Tensor, elementwise=True)
def fmod(g: Graph, a: Value, b: Value) -> Value:
    if a.is_float:
        return g.op("Mod", a, b, fmod=1)
    divisor = _safe_divisor(g, a, b)
    return a - a / divisor * divisor  # With `fmod`, ORT's Mod rounds integers through float64.


@lowering(aten.remainder.Tensor, aten.remainder.Scalar_Tensor, elementwise=True)
def remainder(g: Graph, a: Value, b: Value) -> Value:
    if not a.is_float:
        return g.op("Mod", a, _safe_divisor(g, a, b))
    rest = fmod(g, a, b)
    return g.where(_signs_differ(rest, b), rest + b, rest)


@composite(aten.gcd)
def gcd(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    """Euclid's algorithm, whose number of steps depends on the data."""
    dtype = torch.result_type(a, b)
    is_integer = not (dtype.is_floating_point or dtype.is_complex or dtype == torch.bool)
    require(is_integer, f"gcd and lcm are not implemented for {dtype}", NotImplementedError)
    device = b.device if a.is_cpu else a.device
    a, b = torch.broadcast_tensors(a.to(device, dtype), b.to(device, dtype))
    a, b = a.abs(), b.abs()
    while (unfinished := a != 0).any():
        a, b = b.fmod(torch.where(unfinished, a, 1)), torch.where(unfinished, a, b)
    return b


@composite(aten.lcm)
def lcm(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    divisor = gcd(a, b)
    factor = torch.div(a, divisor.masked_fill(divisor == 0, 1), rounding_mode="trunc")
    # As in C, a product of narrow integers loses its sign before it wraps.
    wide = torch.promote_types(divisor.dtype, torch.int32)
    return (factor.to(wide) * b.to(divisor.dtype).to(wide)).abs().to(divisor.dtype)
