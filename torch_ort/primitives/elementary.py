"""Elementary functions that ONNX lacks or ORT computes poorly, built from elementwise nodes."""

import math
from collections.abc import Sequence

import torch

from ..graph import Number, Value

_REST_OF_PI = math.sin(math.pi)


def rounded(x: Value, dtype: torch.dtype) -> Value:
    """`x` in its own dtype, with no more digits than `dtype` has."""
    return x.cast(dtype).cast(x.dtype)


def maximum(a: Value, b: Value | Number) -> Value:
    return a.g.op("Max", a, b)


def minimum(a: Value, b: Value | Number) -> Value:
    return a.g.op("Min", a, b)


def isinf(x: Value) -> Value:
    return abs(x).eq(math.inf) if x.is_float else x.g.scalar(False, torch.bool)


def sign(x: Value) -> Value:
    """0 for NaN, where ONNX's Sign gives NaN."""
    return (x > 0).cast(x.dtype) - (x < 0).cast(x.dtype)


def is_negative(x: Value) -> Value:
    """True for -0.0 too."""
    return x + 1 / x < 0


def odd(x: Value, of_size: Value) -> Value:
    """An odd function of `x`, from its value at `abs(x)`."""
    return x.g.where(is_negative(x), -of_size, of_size)


def floor(x: Value) -> Value:
    return x.g.op("Floor", x)


def ceil(x: Value) -> Value:
    return x.g.op("Ceil", x)


def nearest(x: Value) -> Value:
    """The nearest whole number, with ties to even."""
    return x.g.op("Round", x)


def trunc(x: Value) -> Value:
    # ORT's Where keeps the sign of a zero only in its last operand.
    return x.g.where(x > 0, floor(x), ceil(x))


def _wave(op: str, x: Value, phase: float) -> Value:
    """The node `op`, which is sin(x + phase * pi)."""
    if x.dtype != torch.float64:
        return x.g.op(op, x)
    # Below 15, ORT takes `math.pi` for pi, so the tangent of its half would be infinite.
    turns = floor(x / math.pi + (0.5 + phase))
    rest = x - (turns - phase) * math.pi - (turns - phase) * _REST_OF_PI
    near = x.g.op("Sin", rest) * (1 - 2 * (turns - 2 * floor(turns * 0.5)))
    return x.g.where(abs(x) >= 15, x.g.op(op, x), near)


def sin(x: Value) -> Value:
    return _wave("Sin", x, 0)


def cos(x: Value) -> Value:
    return _wave("Cos", x, 0.5)


def atan(x: Value) -> Value:
    if x.dtype != torch.float64:
        return x.g.op("Atan", x)
    # ORT has it only for float32. What that misses by is so small an angle that it equals its tangent.
    x = x.g.op("Clip", x, -1e30, 1e30)
    angle = atan(x.cast(torch.float32)).cast(x.dtype)
    sine, cosine = x.g.op("Sin", angle), x.g.op("Cos", angle)
    return angle - (sine - x * cosine) / (cosine + x * sine)


def tanh(x: Value) -> Value:
    return x.g.op("Tanh", x)


def sigmoid(x: Value) -> Value:
    """ORT's Sigmoid has a relative error of 0.26 at -15."""
    return 1 / (1 + (-x).exp())


def expm1(x: Value) -> Value:
    """exp(x) - 1, with no cancellation near 0."""
    return tanh(x * 0.5) * (x.exp() + 1)


def log1p(x: Value) -> Value:
    """log(1 + x), corrected for the part of `x` that the sum rounds away."""
    rounded = 1 + x
    kept, log = rounded - 1, rounded.log()
    return x.g.where(kept.ne(0), x.g.where(kept.eq(x), log, log * (x / kept)), x)


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """Coefficients come lowest power first."""
    total = x * coefficients[-1]
    for coefficient in coefficients[-2:0:-1]:
        total = (total + coefficient) * x
    return total + coefficients[0]
