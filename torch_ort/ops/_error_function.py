"""The error function and its relatives, to full relative accuracy in their tails."""

import math

import torch

from ..lower import Value
from ._elementary import polynomial
from ._series import chebyshev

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
    """exp(x * x) * erfc(x), for float64 `x` >= 0."""
    return chebyshev(1 - 2 * _MIDPOINT / (x + _MIDPOINT), _flattened_erfcx, terms=25) * 0.5 / (x + 0.5)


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
