"""Activation functions and their gradients."""

import math

import torch

from ... import versions
from ...lower import Graph, Number, Out, Value, lowering, require, wrap_dim
from ...primitives.elementary import expm1, log1p, maximum, minimum, sigmoid, tanh
from ..shared.checks import require_fits, require_float, require_not_bool, within_range
from ..shared.error_function import erf

aten = torch.ops.aten

# The constants of gelu's approximation by tanh.
_GELU_SCALE, _GELU_CUBIC = math.sqrt(2 / math.pi), 0.044715


def _require_all_fit(x: Value, *numbers: Number) -> None:
    for number in numbers:
        require_fits(number, x.dtype)


@lowering(aten.relu, elementwise=True)
def relu(g: Graph, x: Value) -> Value:
    require(x.dtype != torch.bool, "Boolean inputs not supported for relu")
    return g.op("Relu", x) if x.is_float else maximum(x, 0)


@lowering(aten.threshold, elementwise=True)
def threshold(g: Graph, x: Value, limit: Number, value: Number) -> Value:
    require_not_bool(g)
    require_fits(limit, x.dtype)
    require_fits(value, g.dtype if g.dtype == torch.float16 else x.dtype)
    return g.where(x <= limit, value, x)


@lowering(aten.threshold_backward, elementwise=True)
def threshold_backward(g: Graph, grad: Value, x: Value, limit: Number) -> Value:
    require_fits(limit, x.dtype)
    return g.where(x <= limit, 0, grad)


@lowering(aten.hardtanh, elementwise=True)
def hardtanh(g: Graph, x: Value, low: float, high: float) -> Value:
    """The bounds are constants, so that a provider can fold the Clip into a convolution."""
    require(x.dtype != torch.bool, "Bool inputs not supported for hardtanh")
    if not x.is_float:
        for bound in (low, high):
            require_fits(bound, torch.int64)
        low, high = int(low), int(high)
        if not versions.INTEGER_BOUNDS_MUST_FIT:
            low, high = within_range(low, x.dtype, "min"), within_range(high, x.dtype, "max")
        require(
            x.dtype.is_signed or min(low, high) >= 0,
            "cannot do hardtanh on an unsigned type with negative limits",
        )
    if math.isnan(low) or math.isnan(high):
        return g.scalar(math.nan, x.dtype)
    require_fits(low, g.dtype)
    require_fits(high, g.dtype)
    return g.op("Clip", x, low, high)


@lowering(aten.hardtanh_backward, elementwise=True)
def hardtanh_backward(g: Graph, grad: Value, x: Value, low: Number, high: Number) -> Value:
    _require_all_fit(x, low, high)
    return g.where((x <= low) | (x >= high), 0, grad)


@lowering(aten.leaky_relu, elementwise=True)
def leaky_relu(g: Graph, x: Value, slope: Number) -> Value:
    require_float(g)
    require_fits(slope, x.dtype)
    return g.where(x > 0, x, x * slope)


@lowering(aten.leaky_relu_backward, elementwise=True)
def leaky_relu_backward(g: Graph, grad: Value, x: Value, slope: Number, is_result: bool) -> Value:
    require(
        not is_result or slope >= 0,
        "In-place leakyReLu backward calculation is triggered with a negative slope which is not supported. "
        "Call the out-of-place version instead.",
    )
    require_fits(slope, x.dtype)
    return g.where(x > 0, grad, grad * slope)


@lowering(aten._prelu_kernel, elementwise=True)
def prelu(g: Graph, x: Value, weight: Value) -> Value:
    require_float(g)
    return g.where(x > 0, x, x * weight)


@lowering(aten._prelu_kernel_backward, elementwise=True)
def prelu_backward(g: Graph, grad: Value, x: Value, weight: Value) -> tuple[Value, Value]:
    return g.where(x > 0, grad, grad * weight), g.where(x > 0, 0, grad * x)


@lowering(aten.elu, elementwise=True)
def elu(g: Graph, x: Value, alpha: Number, scale: Number, input_scale: Number) -> Value:
    require_float(g)
    _require_all_fit(x, alpha, scale, input_scale)
    return g.where(x < 0, expm1(x * input_scale) * (alpha * scale), x * scale)


@lowering(aten.elu_backward, elementwise=True)
def elu_backward(
    g: Graph, grad: Value, alpha: Number, scale: Number, input_scale: Number, is_result: bool, x: Value
) -> Value:
    require(
        not is_result or alpha >= 0,
        "In-place elu backward calculation is triggered with a negative slope which is not supported. "
        "Call the out-of-place version instead.",
    )
    _require_all_fit(x, alpha, scale, input_scale)
    exponential = x + alpha * scale if is_result else (x * input_scale).exp() * (alpha * scale)
    return grad * g.where(x <= 0, exponential * input_scale, scale)


@lowering(aten.sigmoid, elementwise=True, promote="float")
def sigmoid_(g: Graph, x: Value) -> Value:
    return sigmoid(x)


@lowering(aten.sigmoid_backward, elementwise=True)
def sigmoid_backward(g: Graph, grad: Value, y: Value) -> Value:
    return grad * (1 - y) * y


@lowering(aten.tanh_backward, elementwise=True)
def tanh_backward(g: Graph, grad: Value, y: Value) -> Value:
    return grad * (1 - y * y)


@lowering(aten.logit, elementwise=True, promote="float")
def logit(g: Graph, x: Value, eps: Number | None) -> Value:
    if eps is not None and eps >= 0:
        require_fits(eps, g.dtype)
        low = g.scalar(eps, x.dtype)
        x = g.where(x < low, low, minimum(x, 1 - low))
    return (x / (1 - x)).log()


@lowering(aten.logit_backward, elementwise=True)
def logit_backward(g: Graph, grad: Value, x: Value, eps: Number | None) -> Value:
    low, outside = (eps, 0.0) if eps is not None and eps >= 0 else (0, math.nan)
    return g.where((x < low) | (x > 1 - g.scalar(low, x.dtype)), outside, grad / (x * (1 - x)))


@lowering(aten.log_sigmoid_forward, elementwise=True)
def log_sigmoid(g: Graph, x: Value) -> tuple[Out, Out]:
    require_float(g)
    decay = (-abs(x)).exp()
    return Out(minimum(x, 0) - log1p(decay), order=range(x.rank)), Out(decay, order=range(x.rank))


@lowering(aten.log_sigmoid_backward, elementwise=True)
def log_sigmoid_backward(g: Graph, grad: Value, x: Value) -> Value:
    return grad / (1 + x.exp())


@lowering(aten.silu, elementwise=True)
def silu(g: Graph, x: Value) -> Value:
    require_float(g)
    return x / (1 + (-x).exp())


@lowering(aten.silu_backward, elementwise=True)
def silu_backward(g: Graph, grad: Value, x: Value) -> Value:
    gate = sigmoid(x)
    return grad * gate * (1 + x * (1 - gate))


def _gelu_curve(x: Value, approximate: str) -> Value:
    """Twice the normal distribution function, less one."""
    require(approximate in ("none", "tanh"), "approximate argument must be either none or tanh.")
    if approximate == "none":
        return erf(x * math.sqrt(0.5))
    return tanh(x * (x * x * (_GELU_SCALE * _GELU_CUBIC) + _GELU_SCALE))


@lowering(aten.gelu, elementwise=True)
def gelu(g: Graph, x: Value, approximate: str) -> Value:
    require_float(g)
    return x * 0.5 * (1 + _gelu_curve(x, approximate))


@lowering(aten.gelu_backward, elementwise=True)
def gelu_backward(g: Graph, grad: Value, x: Value, approximate: str) -> Value:
    curve = _gelu_curve(x, approximate)
    if approximate == "none":
        slope = (x * x * -0.5).exp() * _GELU_SCALE
    else:
        slope = (1 - curve * curve) * (x * x * (3 * _GELU_SCALE * _GELU_CUBIC) + _GELU_SCALE)
    return grad * 0.5 * (1 + curve + x * slope)


@lowering(aten.softplus, elementwise=True)
def softplus(g: Graph, x: Value, beta: Number, limit: Number) -> Value:
    require_float(g)
    _require_all_fit(x, beta, limit)
    return g.where(x * beta > limit, x, log1p((x * beta).exp()) / beta)


@lowering(aten.softplus_backward, elementwise=True)
def softplus_backward(g: Graph, grad: Value, x: Value, beta: Number, limit: Number) -> Value:
    _require_all_fit(x, beta, limit)
    return g.where(x * beta > limit, grad, grad * sigmoid(x * beta))


def _mish_gate(x: Value) -> Value:
    """tanh(softplus(x)), which is 1 in every dtype well before `x` reaches 20."""
    growth = minimum(x, 20).exp()
    excess = growth * (growth + 2)
    return excess / (excess + 2)


@lowering(aten.mish, elementwise=True)
def mish(g: Graph, x: Value) -> Value:
    require_float(g)
    return x * _mish_gate(x)


@lowering(aten.mish_backward, elementwise=True)
def mish_backward(g: Graph, grad: Value, x: Value) -> Value:
    gate = _mish_gate(x)
    return grad * (gate + x * sigmoid(x) * (1 - gate * gate))


@lowering(aten.hardsigmoid, elementwise=True)
def hardsigmoid(g: Graph, x: Value) -> Value:
    require_float(g)
    return g.op("Clip", x + 3, 0, 6) / 6


@lowering(aten.hardsigmoid_backward, elementwise=True)
def hardsigmoid_backward(g: Graph, grad: Value, x: Value) -> Value:
    return g.where(abs(x) < 3, grad / 6, 0)


@lowering(aten.hardswish, elementwise=True)
def hardswish(g: Graph, x: Value) -> Value:
    require_float(g)
    return x * g.op("Clip", x + 3, 0, 6) / 6


@lowering(aten.hardswish_backward, elementwise=True)
def hardswish_backward(g: Graph, grad: Value, x: Value) -> Value:
    return g.where(x <= -3, 0, g.where(x < 3, grad * (x / 3 + 0.5), grad))


@lowering(aten.hardshrink, elementwise=True)
def hardshrink(g: Graph, x: Value, limit: Number) -> Value:
    return shrink_backward(g, x, x, limit)


@lowering(aten.softshrink, elementwise=True)
def softshrink(g: Graph, x: Value, limit: Number) -> Value:
    require_float(g)
    largest = torch.finfo(g.dtype).max
    require(
        (limit >= 0) & (limit <= largest),
        f"lambda must be in range [0, {largest}] for input dtype {g.dtype}, but found {limit}",
    )
    zero = (x if versions.SOFTSHRINK_KEEPS_SIGNS else abs(x)) * 0  # NaN stays.
    return g.where(abs(x) > limit, x - g.op("Clip", x, -limit, limit), zero)


@lowering(aten.hardshrink_backward, aten.softshrink_backward, elementwise=True)
def shrink_backward(g: Graph, grad: Value, x: Value, limit: Number) -> Value:
    require_float(g)
    require_fits(limit, g.dtype)
    return g.where(abs(x) <= g.scalar(limit, g.dtype).cast(x.dtype), 0, grad)


def _halves(x: Value, dim: int) -> tuple[Value, Value]:
    half = x.shape[dim] // 2
    return x.narrow(dim, 0, half), x.narrow(dim, half, half)


@lowering(aten.glu)
def glu(g: Graph, x: Value, dim: int) -> Value:
    require_float(g)
    linear, gate = _halves(x, dim)
    return linear * sigmoid(gate)


@lowering(aten.glu_backward, meta=False)
def glu_backward(g: Graph, grad: Value, x: Value, dim: int) -> Value:
    require(x.rank > 0, "glu does not support 0-dimensional tensors")
    dim = wrap_dim(dim, x.rank)
    require(
        x.shape[dim] % 2 == 0, f"Halving dimension must be even, but dimension {dim} is size {x.shape[dim]}"
    )
    linear, gate = _halves(x, dim)
    require(grad.shape == linear.shape, f"Expected grad_output of size {linear.shape}, but got {grad.shape}")
    gate = sigmoid(gate)
    return g.concat([grad * gate, (1 - gate) * gate * linear * grad], dim)
