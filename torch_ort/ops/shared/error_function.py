"""The error function and its relatives, to full relative accuracy in their tails."""

import math

import torch

from ...lower import Value
from ...primitives.elementary import polynomial
from .series import chebyshev

_TWO_OVER_ROOT_PI = 2 / math.sqrt(math.pi)
# (x - k) / (x + k) maps the half line onto [-1, 1]; with this k the series converges fastest.
_MIDPOINT = 3.75


def _flattened_erfcx(t: float) -> float:
    x = _MIDPOINT * (1 + t) / (1 - t)
    if x < 2:
        return (1 + 2 * x) * math.exp(x * x) * math.erfc(x)
    fraction = x
    for n in range(200, 0, -1):
        fraction = x + n / 2 / fraction
    return (1 + 2 * x) / fraction / math.sqrt(math.pi)


def erfcx_of_positive(x: Value) -> Value:
    """exp(x * x) * erfc(x), for `x` >= 0."""
    terms = 25 if x.dtype == torch.float64 else 12
    return chebyshev(1 - 2 * _MIDPOINT / (x + _MIDPOINT), _flattened_erfcx, terms) * 0.5 / (x + 0.5)


def erfc(x: Value) -> Value:
    """For float64."""
    tail = (-x * x).exp() * erfcx_of_positive(abs(x))
    return x.g.where(abs(x) < 0.5, 1 - _erf_near_zero(x), x.g.where(x < 0, 2 - tail, tail))


def _erf_near_zero(x: Value) -> Value:
    taylor = [_TWO_OVER_ROOT_PI * (-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(13)]
    return x * polynomial(x * x, taylor)


def erf(x: Value) -> Value:
    if x.dtype != torch.float64:
        return x.g.op("Erf", x)
    return x.g.where(abs(x) >= 0.5, 1 - erfc(x), _erf_near_zero(x))


def _erfinv_near_zero(y: Value) -> Value:
    taylor = [1.0]
    for k in range(1, 25 if y.dtype == torch.float64 else 10):
        taylor.append(sum(taylor[m] * taylor[k - 1 - m] / ((m + 1) * (2 * m + 1)) for m in range(k)))
    scaled = y / _TWO_OVER_ROOT_PI
    return scaled * polynomial(scaled * scaled, [c / (2 * k + 1) for k, c in enumerate(taylor)])


def erfinv(y: Value, tail: Value) -> Value:
    """`tail` is 1 - |y|, which the caller may know to more digits than `y` holds."""
    # Winitzki's estimate is good to 2e-3, and each step of Newton's method on log(erfc) doubles the digits.
    log = (tail * (2 - tail)).log()
    middle = 2 / (math.pi * 0.147) + log * 0.5
    x = ((middle * middle - log / 0.147).sqrt() - middle).sqrt()
    for _ in range(3 if y.dtype == torch.float64 else 2):
        scaled = erfcx_of_positive(x)
        x = x + (scaled.log() - x * x - tail.log()) * scaled / _TWO_OVER_ROOT_PI
    x = y.g.where(tail.eq(0), math.inf, x)
    return y.g.where(abs(y) >= 0.5, y.g.where(y < 0, -x, x), _erfinv_near_zero(y))
