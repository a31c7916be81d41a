"""Bessel functions of orders 0 and 1: power series near zero, and Chebyshev series in 1 / x beyond."""

import math
from collections.abc import Callable

import torch

from ...lower import Value
from ...primitives.elementary import cos, isinf, odd, polynomial, sin
from ..shared.series import chebyshev, in_float64

aten = torch.ops.aten

_EULER_GAMMA = 0.5772156649015329
_TERMS = 26
# Where each kind passes from one series to the other.
_I_LIMIT, _K_LIMIT, _J_LIMIT = 8, 2, 5


def _digamma(n: int) -> float:
    return math.fsum(1 / k for k in range(1, n)) - _EULER_GAMMA


def _power_series(x: Value, order: int, sign: int, weight: Callable[[int], float] = lambda k: 1) -> Value:
    """I(x) if `sign` is 1, and J(x) if it is -1."""
    terms = [weight(k) * sign**k / (math.factorial(k) * math.factorial(k + order)) for k in range(_TERMS)]
    series = polynomial(x * x * 0.25, terms)
    return series * x * 0.5 if order else series


def _logarithmic_series(x: Value, order: int, sign: int) -> Value:
    """What K (`sign` 1) and Y (`sign` -1) have beside their pole."""
    rest = _power_series(x, order, sign, lambda k: (_digamma(k + 1) + _digamma(k + order + 1)) / 2)
    # Half of the least subnormal is zero, which PyTorch avoids for Y alone.
    log_of_half = (x * 0.5).log() if sign > 0 else x.log() - math.log(2)
    return log_of_half * _power_series(x, order, sign) - rest


def _hankel_integral(order: int, z: complex) -> complex:
    """What multiplies the leading term of K(x) if z = 1 / 2x, and of J(x) + iY(x) if z = i / 2x."""
    squares = [(k / 8) ** 2 for k in range(-60, 61)]
    total = sum(math.exp(-u) * u**order * (1 + u * z) ** (order - 0.5) for u in squares)
    return total / 8 / math.gamma(order + 0.5)


def _scaled_i_on_host(order: int, x: float) -> float:
    """I(x) * exp(-x) * sqrt(x), by the trapezoid rule on its integral over a period."""
    steps = 32 + 8 * int(math.sqrt(x))
    angles = [math.pi * (k + 0.5) / steps for k in range(steps)]
    total = math.fsum(math.exp(-2 * x * math.sin(a / 2) ** 2) * math.cos(order * a) for a in angles)
    return total / steps * math.sqrt(x)


def _beyond(limit: float, x: Value, function: Callable[[float], float]) -> Value:
    return chebyshev(2 * limit / x - 1, lambda t: function(2 * limit / (t + 1)), _TERMS)


def modified_first_kind(x: Value, order: int, scaled: bool) -> Value:
    size = abs(x)
    near = _power_series(size, order, 1)
    far = _beyond(_I_LIMIT, size, lambda y: _scaled_i_on_host(order, y)) / size.sqrt()
    near, far = (near * (-size).exp(), far) if scaled else (near, far * size.exp())
    result = x.g.where(size <= _I_LIMIT, near, far)
    return x.g.where(x < 0, -result, result) if order else result


def modified_second_kind(x: Value, order: int, scaled: bool) -> Value:
    near = 1 / x + _logarithmic_series(x, 1, 1) if order else -_logarithmic_series(x, 0, 1)
    far = _beyond(_K_LIMIT, x, lambda y: _hankel_integral(order, 0.5 / y).real) * (math.pi / 2 / x).sqrt()
    near, far = (near * x.exp(), far) if scaled else (near, far * (-x).exp())
    return x.g.where(x < 0, math.nan, x.g.where(x.eq(0), math.inf, x.g.where(x <= _K_LIMIT, near, far)))


def _waves(x: Value, order: int) -> tuple[Value, Value]:
    """J(x) and Y(x) for large `x`."""
    p = _beyond(_J_LIMIT, x, lambda y: _hankel_integral(order, 0.5j / y).real)
    q = _beyond(_J_LIMIT, x, lambda y: _hankel_integral(order, 0.5j / y).imag)
    phase, amplitude = x - (2 * order + 1) * math.pi / 4, (2 / math.pi / x).sqrt()
    return (p * cos(phase) - q * sin(phase)) * amplitude, (p * sin(phase) + q * cos(phase)) * amplitude


def first_kind(x: Value, order: int) -> Value:
    size = abs(x)
    result = x.g.where(size <= _J_LIMIT, _power_series(size, order, -1), _waves(size, order)[0])
    return odd(x, result) if order else result


def second_kind(x: Value, order: int) -> Value:
    near = _logarithmic_series(x, order, -1)
    near = (near - 1 / x if order else near) * (2 / math.pi)
    return x.g.where(x.eq(0), -math.inf, x.g.where(x <= _J_LIMIT, near, _waves(x, order)[1]))


@in_float64(aten.special_spherical_bessel_j0)
def spherical_j0(x: Value) -> Value:
    return x.g.where(isinf(x), 0, x.g.where(x.eq(0), 1, sin(x) / x))


in_float64(aten.i0, aten.special_modified_bessel_i0)(lambda x: modified_first_kind(x, 0, scaled=False))
in_float64(aten.special_i1, aten.special_modified_bessel_i1)(
    lambda x: modified_first_kind(x, 1, scaled=False)
)
in_float64(aten.special_i0e)(lambda x: modified_first_kind(x, 0, scaled=True))
in_float64(aten.special_i1e)(lambda x: modified_first_kind(x, 1, scaled=True))
in_float64(aten.special_modified_bessel_k0)(lambda x: modified_second_kind(x, 0, scaled=False))
in_float64(aten.special_modified_bessel_k1)(lambda x: modified_second_kind(x, 1, scaled=False))
in_float64(aten.special_scaled_modified_bessel_k0)(lambda x: modified_second_kind(x, 0, scaled=True))
in_float64(aten.special_scaled_modified_bessel_k1)(lambda x: modified_second_kind(x, 1, scaled=True))
in_float64(aten.special_bessel_j0)(lambda x: first_kind(x, 0))
in_float64(aten.special_bessel_j1)(lambda x: first_kind(x, 1))
in_float64(aten.special_bessel_y0)(lambda x: second_kind(x, 0))
in_float64(aten.special_bessel_y1)(lambda x: second_kind(x, 1))
