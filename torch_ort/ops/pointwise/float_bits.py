"""Ops on the bits of a float. ONNX cannot see them, so these view their operands as integers."""

import math

import torch

from ...lower import composite, require

aten = torch.ops.aten

_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def _bits(x: torch.Tensor) -> torch.Tensor:
    return x.view(_INTEGERS[x.itemsize])


def _require_float(name: str, dtype: torch.dtype) -> None:
    require(dtype.is_floating_point, f"{name} is not implemented for {dtype}", NotImplementedError)


@composite(aten.signbit)
def signbit(x: torch.Tensor) -> torch.Tensor:
    require(not x.is_complex(), "signbit is not implemented for complex tensors.", NotImplementedError)
    return (_bits(x) if x.is_floating_point() else x) < 0


@composite(aten.copysign.Tensor)
def copysign(x: torch.Tensor, sign: torch.Tensor | float) -> torch.Tensor:
    dtype = torch.result_type(x, sign)
    if not dtype.is_floating_point and not dtype.is_complex:
        dtype = torch.get_default_dtype()
    _require_float("copysign", dtype)
    size, sign = _bits(x.to(dtype)), _bits(torch.as_tensor(sign, dtype=dtype))
    limits = torch.iinfo(size.dtype)
    return ((size & limits.max) | (sign & limits.min)).view(dtype)


@composite(aten.nextafter)
def nextafter(x: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
    dtype = torch.result_type(x, target)
    _require_float("nextafter", dtype)
    x, target = x.to(dtype), target.to(dtype)
    bits = _bits(x)
    step = torch.where((x < target) == (x > 0), bits + 1, bits - 1)
    step = torch.where(x == 0, (_bits(target) & torch.iinfo(bits.dtype).min) | 1, step)
    step = torch.where(x == target, _bits(target), step)
    return step.view(dtype).masked_fill(x.isnan() | target.isnan(), math.nan)


@composite(aten.frexp.Tensor)
def frexp(x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    require(x.is_floating_point(), "torch.frexp() only supports floating-point dtypes")
    limits = torch.finfo(x.dtype)
    digits, lowest = -int(math.log2(limits.eps)), int(math.log2(limits.tiny))
    is_subnormal = x.abs() < limits.tiny
    normal = torch.where(is_subnormal, x * 2**digits, x).abs()
    exponent = (_bits(normal) >> digits) + lowest - is_subnormal * digits
    exponent = exponent.masked_fill((x == 0) | ~x.isfinite(), 0).int()
    return torch.ldexp(x.double(), -exponent).to(x.dtype), exponent
