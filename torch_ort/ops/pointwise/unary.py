"""Elementary functions of one operand: signs, rounding, roots, logarithms and trigonometry."""

import math
from collections.abc import Callable

import torch
from torch._ops import OpOverloadPacket

from ... import versions
from ...lower import Graph, Number, Value, composite, lowering
from ...primitives.elementary import (
    atan,
    ceil,
    cos,
    expm1,
    floor,
    is_negative,
    log1p,
    nearest,
    odd,
    sign,
    sin,
    tanh,
    trunc,
)
from ..shared.checks import require_float, require_not_bool

aten = torch.ops.aten

# Beside the square of this, 1 is lost in float64.
_HUGE = 1e9


def _single_or_double(op: str, formula: Callable[[Value], Value]) -> Callable[[Value], Value]:
    """The ONNX node `op`, or `formula` in float64, for which ORT has no kernel."""
    return lambda x: formula(x) if x.dtype == torch.float64 else x.g.op(op, x)


def _cosh(x: Value) -> Value:
    root = (abs(x) * 0.5).exp()  # exp(x) overflows before its half does.
    return root * 0.5 * root + 0.5 / root / root


def _asinh(x: Value) -> Value:
    size = abs(x)
    near = log1p(size + x * x / (1 + (1 + x * x).sqrt()))
    return odd(x, x.g.where(size > _HUGE, size.log() + math.log(2), near))


def _acosh(x: Value) -> Value:
    near = log1p(x - 1 + (x - 1).sqrt() * (x + 1).sqrt())
    return x.g.where(x > _HUGE, x.log() + math.log(2), near)


def _logarithm(x: Value, base: int) -> Value:
    """Exact for the powers of `base`, as callers round it."""
    if x.dtype != torch.float64:
        return x.cast(torch.float64).log() / math.log(base)
    log = x.log() / math.log(base)
    return x.g.where((x.g.scalar(base, x.dtype) ** nearest(log)).eq(x), nearest(log), log)


def _angle(x: Value) -> Value:
    is_behind = x < 0 if versions.ANGLE_IGNORES_SIGN_OF_ZERO else is_negative(x)
    return x.g.where(x.isnan(), x, is_behind.cast(x.dtype) * math.pi)


_REAL_FUNCTIONS: dict[OpOverloadPacket, Callable[[Value], Value]] = {
    aten.reciprocal: lambda x: 1 / x,
    aten.sqrt: Value.sqrt,
    aten.rsqrt: lambda x: 1 / x.sqrt(),
    aten.exp: Value.exp,
    aten.exp2: lambda x: x.g.scalar(2, x.dtype) ** x,
    aten.expm1: expm1,
    aten.log: Value.log,
    aten.log2: lambda x: _logarithm(x, 2),
    aten.log10: lambda x: _logarithm(x, 10),
    aten.log1p: log1p,
    aten.sin: sin,
    aten.cos: cos,
    aten.tan: _single_or_double("Tan", lambda x: sin(x) / cos(x)),
    aten.sinc: lambda x: x.g.where(x.eq(0), 1, sin(x * math.pi) / (x * math.pi)),
    aten.asin: _single_or_double("Asin", lambda x: atan(x / ((1 - x) * (1 + x)).sqrt())),
    aten.acos: _single_or_double("Acos", lambda x: 2 * atan(((1 - x) / (1 + x)).sqrt())),
    aten.atan: atan,
    aten.sinh: _single_or_double("Sinh", lambda x: tanh(x) * _cosh(x)),
    aten.cosh: _single_or_double("Cosh", _cosh),
    aten.tanh: tanh,
    aten.asinh: _single_or_double("Asinh", _asinh),
    aten.acosh: _single_or_double("Acosh", _acosh),
    aten.atanh: _single_or_double("Atanh", lambda x: (log1p(x) - log1p(-x)) * 0.5),
    aten.angle: _angle,
}
_ROUNDINGS = {aten.floor: floor, aten.ceil: ceil, aten.round: nearest, aten.trunc: trunc}


def _define_real_function(op: OpOverloadPacket, function: Callable[[Value], Value]) -> None:
    @lowering(op, elementwise=True, promote="float")
    def apply(g: Graph, x: Value) -> Value:
        return function(x).cast(x.dtype)


def _define_rounding(op: OpOverloadPacket, function: Callable[[Value], Value]) -> None:
    @lowering(op, elementwise=True)
    def apply(g: Graph, x: Value) -> Value:
        require_not_bool(g)
        return function(x) if x.is_float else x


for _op, _function in _REAL_FUNCTIONS.items():
    _define_real_function(_op, _function)
for _op, _function in _ROUNDINGS.items():
    _define_rounding(_op, _function)


@lowering(aten.round.decimals, elementwise=True)
def round_to_decimals(g: Graph, x: Value, decimals: int) -> Value:
    if decimals == 0 and not x.is_float:
        require_not_bool(g)
        return x
    require_float(g)
    scale = 10.0 ** abs(decimals) if abs(decimals) <= 308 else math.inf
    return nearest(x * scale) / scale if decimals >= 0 else nearest(x / scale) * scale


@lowering(aten.frac, elementwise=True)
def frac(g: Graph, x: Value) -> Value:
    require_float(g)
    return x - trunc(x)


@lowering(aten.neg, elementwise=True)
def neg(g: Graph, x: Value) -> Value:
    return -x


@lowering(aten.abs, elementwise=True)
def abs_(g: Graph, x: Value) -> Value:
    require_not_bool(g)
    return abs(x)


@lowering(aten.sign, aten.sgn, elementwise=True)
def sign_(g: Graph, x: Value) -> Value:
    return x if x.dtype == torch.bool else sign(x)


@lowering(aten.nan_to_num, elementwise=True)
def nan_to_num(g: Graph, x: Value, nan: Number | None, posinf: Number | None, neginf: Number | None) -> Value:
    if not x.is_float:
        return x
    largest = torch.finfo(g.dtype).max
    result = g.where(x.isnan(), 0 if nan is None else nan, x)
    result = g.where(x.eq(math.inf), largest if posinf is None else posinf, result)
    return g.where(x.eq(-math.inf), -largest if neginf is None else neginf, result)


@composite(aten.conj_physical_)
def conj_physical_(x: torch.Tensor) -> torch.Tensor:
    """PyTorch's own kernel takes this for any device, and then finds nothing for ours."""
    return NotImplemented if x.is_complex() else x
