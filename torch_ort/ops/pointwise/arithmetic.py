"""Sums, products and powers."""

import math
from collections.abc import Callable

import torch

from ...lower import Graph, Number, Value, composite, hint, lowering, require, select
from ...primitives.elementary import atan, floor, is_negative, isinf, log1p, maximum, minimum
from ..shared.checks import number_of, require_fits, require_float, require_not_bool

aten = torch.ops.aten


def _scaled(x: Value, factor: Number, dtype: torch.dtype | None = None) -> Value:
    # Only the default, an integer, is tested: a learning rate that passes through 1.0 keeps its session.
    if not isinstance(hint(factor), float) and factor == 1:
        return x
    require_fits(factor, dtype or x.dtype)
    return x * factor


@lowering(aten.add.Tensor, elementwise=True)
def add(g: Graph, a: Value, b: Value, alpha: Number) -> Value:
    return a + _scaled(b, alpha, g.dtype)


@lowering(aten.sub.Tensor, elementwise=True)
def sub(g: Graph, a: Value, b: Value, alpha: Number) -> Value:
    return a - _scaled(b, alpha, g.dtype)


@composite(aten.rsub.Tensor)
def rsub(a: torch.Tensor, b: torch.Tensor, alpha: float = 1) -> torch.Tensor:
    return torch.sub(b, a, alpha=alpha)


@lowering(aten.mul.Tensor, elementwise=True, factor="b")
def mul(g: Graph, a: Value, b: Value) -> Value:
    return a & b if a.dtype == torch.bool else a * b


@lowering(aten.addcmul, elementwise=True)
def addcmul(g: Graph, x: Value, a: Value, b: Value, value: Number) -> Value:
    require_not_bool(g)
    return x + _scaled(a, value) * b


@lowering(aten.addcdiv, elementwise=True)
def addcdiv(g: Graph, x: Value, a: Value, b: Value, value: Number) -> Value:
    return x + _scaled(a, value) / b


@lowering(aten.lerp.Scalar, elementwise=True)
def lerp_by_number(g: Graph, start: Value, end: Value, weight: Number) -> Value:
    """Measures from the nearer end, so that both ends are exact."""
    require_float(g)
    require_fits(weight, start.dtype)
    near_start = abs(weight) < 0.5
    origin = g.where(g.scalar(near_start, torch.bool), start, end)
    return origin + (end - start) * select(near_start, weight, weight - 1)


@lowering(aten.lerp.Tensor, elementwise=True)
def lerp(g: Graph, start: Value, end: Value, weight: Value) -> Value:
    require_float(g)
    near_start = abs(weight) < 0.5
    return g.where(near_start, start, end) + (end - start) * g.where(near_start, weight, weight - 1)


# ORT's Pow joins no group, and for most exponents it is not vectorised.
_SIMPLE_POWERS: dict[float, Callable[[Value], Value]] = {
    2: lambda x: x * x,
    1: lambda x: x,
    3: lambda x: x * x * x,
    0.5: lambda x: x.sqrt(),
    -0.5: lambda x: 1 / x.sqrt(),
    -1: lambda x: 1 / x,
    -2: lambda x: 1 / (x * x),
}


@lowering(aten.pow.Tensor_Scalar, elementwise=True)
def pow_by_number(g: Graph, x: Value, exponent: Value) -> Value:
    number = number_of(exponent)
    if g.dtype != torch.float32:
        require_fits(number, g.dtype)
    if g.dtype == torch.float16 and abs(number) == 0.5:
        return x**exponent  # For this dtype alone PyTorch takes no square root, which differs at -inf.
    if x.is_float:
        return next((power(x) for n, power in _SIMPLE_POWERS.items() if number == n), x**exponent)
    require(number >= 0, "Integers to negative integer powers are not allowed.")
    # ORT's Pow rounds integers through float64.
    power = g.scalar(1, x.dtype)
    for bit in f"{int(number):b}":
        power = power * power * x if bit == "1" else power * power
    return power


@lowering(aten.pow.Tensor_Tensor, aten.pow.Scalar, elementwise=True)
def pow_(g: Graph, x: Value, exponent: Value) -> Value:
    if x.is_float:
        return x**exponent
    require_not_bool(g)
    power, square = g.scalar(1, x.dtype), x
    for bit in range(torch.iinfo(x.dtype).bits - x.dtype.is_signed):
        power = power * g.where((exponent & (1 << bit)).eq(0), 1, square)
        square = square * square
    return g.where((exponent < 0) & abs(x).ne(1), 0, power)


@lowering(aten.ldexp.Tensor, elementwise=True, promote="float")
def ldexp(g: Graph, x: Value, exponent: Value) -> Value:
    two = g.scalar(2, x.dtype)
    if g.dtype_of(exponent).is_floating_point or not g.dtype_of(x).is_floating_point:
        return x * two**exponent
    # 2**exponent may overflow where the product does not.
    limit = 3 * (math.frexp(torch.finfo(x.dtype).max)[1] - 2)
    exponent = minimum(maximum(exponent, -limit), limit)
    third = floor(exponent / 3 + 0.5)
    return x * two**third * two**third * two ** (exponent - 2 * third)


@lowering(aten.hypot, elementwise=True)
def hypot(g: Graph, a: Value, b: Value) -> Value:
    require_float(g)
    # Scaling by a power of two is exact, and keeps the squares in range.
    range_bits = math.frexp(torch.finfo(a.dtype).max)[1]
    limit, factor = 2.0 ** (range_bits * 4 // 10), 2.0 ** (range_bits * 7 // 10)
    larger = maximum(abs(a), abs(b))
    scale = g.where(larger > limit, 1 / factor, g.where(larger < 1 / limit, factor, 1, a.dtype))
    x, y = a * scale, b * scale
    return g.where(isinf(a) | isinf(b), math.inf, (x * x + y * y).sqrt() / scale)


@lowering(aten.atan2, elementwise=True, promote="float")
def atan2(g: Graph, y: Value, x: Value) -> Value:
    # Two zeros have a slope of 0, and two infinities a slope of 1.
    slope = g.where(abs(y).eq(abs(x)), y.ne(0).cast(y.dtype), abs(y / x))
    angle = atan(slope)
    return g.where(is_negative(x), math.pi - angle, angle) * g.where(is_negative(y), -1, 1, y.dtype)


def _log_of_sum(g: Graph, a: Value, b: Value, log_base: float) -> Value:
    require_float(g)
    distance = g.where(a.eq(b), 0, abs(a - b))  # Equal infinities have no difference.
    return maximum(a, b) + log1p((distance * -log_base).exp()) / log_base


@lowering(aten.logaddexp, elementwise=True)
def logaddexp(g: Graph, a: Value, b: Value) -> Value:
    return _log_of_sum(g, a, b, 1)


@lowering(aten.logaddexp2, elementwise=True)
def logaddexp2(g: Graph, a: Value, b: Value) -> Value:
    return _log_of_sum(g, a, b, math.log(2))


@lowering(aten.xlogy.Tensor, elementwise=True, promote="float")
def xlogy(g: Graph, x: Value, y: Value) -> Value:
    return g.where(x.eq(0) & ~y.isnan(), 0, x * y.log())


@lowering(aten.special_xlog1py, elementwise=True, promote="float")
def xlog1py(g: Graph, x: Value, y: Value) -> Value:
    return g.where(x.eq(0) & ~y.isnan(), 0, x * log1p(y))
