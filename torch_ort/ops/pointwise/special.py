"""The error function, the gamma function and their relatives."""

import math

import torch

from ...lower import Graph, Unsupported, Value, composite, lowering, require
from ...primitives.elementary import ceil, cos, floor, isinf, log1p, minimum, nearest, polynomial, sin
from ..shared.error_function import erf, erfc, erfcx_of_positive, erfinv
from ..shared.series import in_float64

aten = torch.ops.aten

# B2, B4, ..., the coefficients of the asymptotic series, which are exact in float64 from _SHIFT on.
_BERNOULLI = [1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6]
_SHIFT = 10
_OVERFLOWING_ORDER = torch.finfo(torch.float64).max ** (1 / 23)


@lowering(aten.erf, elementwise=True, promote="float")
def erf_(g: Graph, x: Value) -> Value:
    return erf(x)


@lowering(aten.erfinv, elementwise=True, promote="float")
def erfinv_(g: Graph, y: Value) -> Value:
    return erfinv(y, 1 - abs(y))


@lowering(aten.special_ndtri, elementwise=True, promote="float")
def ndtri(g: Graph, p: Value) -> Value:
    return erfinv(2 * p - 1, 2 * minimum(p, 1 - p)) * math.sqrt(2)


@lowering(aten.special_entr, elementwise=True, promote="float")
def entr(g: Graph, x: Value) -> Value:
    return g.where(x < 0, -math.inf, g.where(x.eq(0), 0, -x * x.log()))


in_float64(aten.erfc)(erfc)


@in_float64(aten.special_erfcx)
def erfcx(x: Value) -> Value:
    mirrored = erfcx_of_positive(abs(x))
    return x.g.where(x < 0, 2 * (x * x).exp() - mirrored, mirrored)


@in_float64(aten.special_log_ndtr)
def log_ndtr(x: Value) -> Value:
    t = x * math.sqrt(0.5)
    return x.g.where(x < -1, (erfcx_of_positive(abs(t)) * 0.5).log() - t * t, log1p(erfc(t) * -0.5))


def _angle(x: Value) -> Value:
    """pi * x, less the nearest multiple of pi."""
    return (x - nearest(x)) * math.pi


@in_float64(aten.lgamma)
def lgamma(x: Value) -> Value:
    g, size = x.g, abs(x)
    is_small = size < _SHIFT
    rising = math.prod((size + k for k in range(1, _SHIFT)), start=size)
    z = g.where(is_small, size + _SHIFT, size)
    series = polynomial(1 / (z * z), [b / (2 * k * (2 * k - 1)) for k, b in enumerate(_BERNOULLI, 1)]) / z
    stirling = (z - 0.5) * (z.log() - 1) + (math.log(2 * math.pi) - 1) / 2 + series
    positive = g.where(size.eq(1) | size.eq(2), 0, stirling - g.where(is_small, rising.log(), 0))
    reflected = math.log(math.pi) - size.log() - abs(sin(_angle(x))).log() - positive
    # Next to zero both sides are -log|x|, and a subnormal angle would lose digits.
    return g.where((x <= 0) & x.eq(floor(x)) | isinf(x), math.inf, g.where(x < -1e-20, reflected, positive))


@composite(aten.mvlgamma)
def mvlgamma(x: torch.Tensor, p: int) -> torch.Tensor:
    require(x.dtype != torch.bool, "The input tensor may not be a boolean tensor.")
    require(p >= 1, "p has to be greater than or equal to 1")
    halves = torch.arange(p, dtype=torch.result_type(x, 0.5), device=x.device) / 2
    return (x.unsqueeze(-1) - halves).lgamma().sum(-1) + p * (p - 1) * math.log(math.pi) / 4


@in_float64(aten.digamma)
def digamma(x: Value) -> Value:
    g = x.g
    start = g.where(x >= 0, 0, 1, x.dtype) + abs(x)
    z = start + _SHIFT
    series = polynomial(1 / (z * z), [0, *(b / (2 * k) for k, b in enumerate(_BERNOULLI, 1))])
    positive = z.log() - 0.5 / z - series - sum(1 / (start + k) for k in range(_SHIFT))
    reflected = g.where(x.eq(floor(x)), math.nan, positive - math.pi * cos(_angle(x)) / sin(_angle(x)))
    return g.where(x.eq(0), -1 / x, g.where(x < 0, reflected, positive))


def _zeta_of_positive(s: Value, q: Value) -> Value:
    """The first terms of the sum, and the rest by the Euler-Maclaurin formula."""
    z = q + _SHIFT
    term = z**-s
    total = z ** (1 - s) / (s - 1) + term * 0.5 + sum((q + k) ** -s for k in range(_SHIFT))
    derivative = term * s / z
    for k, b in enumerate(_BERNOULLI, 1):
        total = total + s.g.where(term.eq(0), 0, derivative * (b / math.factorial(2 * k)))
        derivative = derivative * ((s + (2 * k - 1)) / z) * ((s + 2 * k) / z)
    return total


def _zeta(s: Value, q: Value) -> Value:
    g, fraction = s.g, q - floor(q)
    # The terms with a negative base are, in reverse, the difference of two sums with positive ones.
    negative_terms = _zeta_of_positive(s, ceil(q) - q) - _zeta_of_positive(s, 1 - q)
    total = _zeta_of_positive(s, g.where(q < 0, fraction, q))
    total = g.where(q < 0, total + g.scalar(-1, s.dtype) ** s * negative_terms, total)
    # Where every term is zero, PyTorch's own series multiplies one by a factor that has overflowed.
    total = g.where(total.eq(0) & (isinf(q) | (s > _OVERFLOWING_ORDER)), math.nan, total)
    return g.where(s < 1, math.nan, g.where(s.eq(1) | (q <= 0) & q.eq(floor(q)), math.inf, total))


@lowering(aten.special_zeta, elementwise=True, promote="float")
def zeta(g: Graph, s: Value, q: Value) -> Value:
    return _zeta(s.cast(torch.float64), q.cast(torch.float64))


@lowering(aten.polygamma, elementwise=True, promote="float")
def polygamma(g: Graph, n: int, x: Value) -> Value:
    if n > 170:  # n! overflows float64.
        raise Unsupported
    x, s = x.cast(torch.float64), g.scalar(n + 1, torch.float64)
    if n == 0:
        return digamma(x)
    if n == 1:
        positive, pole = _zeta_of_positive(s, g.where(x < 0.5, 1 - x, x)), math.pi / sin(x * math.pi)
        return g.where(x < 0.5, pole * pole - positive, positive)
    return _zeta(s, x) * float((-1) ** (n + 1) * math.factorial(n))
