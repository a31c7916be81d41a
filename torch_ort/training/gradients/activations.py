"""Gradients of activations and dropout."""

import math

import torch

from ...graph import Value
from .. import dynamic
from .broadcasting import unbroadcast_inputs
from .rule import Gradients, Op, gradient, slopes


def _positive(x: Value) -> Value:
    # Multiplying by a mask is many times faster in ONNX Runtime than Where.
    return (x > 0).cast(x.dtype)


def _two_sided(x: Value, above: float, below: Value | float) -> Value:
    positive = _positive(x)
    return positive * above + (1 - positive) * below


def _within_unit(x: Value) -> Value:
    return ((x > 0) & (x < 1)).cast(x.dtype)


def _selu(op: Op) -> Value:
    alpha, gamma = op.attr("alpha", 1.6732632423543772), op.attr("gamma", 1.0507009873554805)
    return _two_sided(op.x, gamma, op.y + alpha * gamma)


def _hard_swish(op: Op) -> Value:
    gate = dynamic.clip(op.x / 6 + 0.5, 0, 1)
    return gate + _within_unit(gate) * op.x / 6


def _mish(op: Op) -> Value:
    gate = op.g.op("Tanh", op.g.op("Softplus", op.x))
    return gate + op.x * op.g.op("Sigmoid", op.x) * (1 - gate * gate)


def _gelu(op: Op) -> Value:
    x, square = op.x, op.x * op.x
    if op.attr("approximate") == "tanh":
        scale, cubic = math.sqrt(2 / math.pi), 0.044715
        gate = op.g.op("Tanh", x * (scale + square * (scale * cubic)))
        return 0.5 * (1 + gate + x * (1 - gate * gate) * (scale + square * (3 * scale * cubic)))
    return 0.5 * (1 + op.g.op("Erf", x * math.sqrt(0.5))) + x * (square * -0.5).exp() / math.sqrt(2 * math.pi)


slopes(
    {
        "Relu": lambda op: _positive(op.y),
        "LeakyRelu": lambda op: _two_sided(op.x, 1, op.attr("alpha", 0.01)),
        "Elu": lambda op: _two_sided(op.x, 1, op.y + op.attr("alpha", 1.0)),
        "Celu": lambda op: _two_sided(op.x, 1, op.y / op.attr("alpha", 1.0) + 1),
        "Selu": _selu,
        "Sigmoid": lambda op: op.y * (1 - op.y),
        "Tanh": lambda op: 1 - op.y * op.y,
        "HardSigmoid": lambda op: _within_unit(op.y) * op.attr("alpha", 0.2),
        "HardSwish": _hard_swish,
        "Softplus": lambda op: (op.x - op.y).exp(),
        "Softsign": lambda op: 1 / ((1 + abs(op.x)) * (1 + abs(op.x))),
        "Mish": _mish,
        "Gelu": _gelu,
    }
)


@gradient("PRelu")
def prelu(op: Op, dy: Value) -> Gradients:
    return unbroadcast_inputs(op, [dy * _two_sided(op.x, 1, op[1]), dy * dynamic.clip(op.x, None, 0)])


def _softmax_axes(op: Op) -> list[int]:
    if op.g.opset >= 13:
        return [op.attr("axis", -1)]
    axis = op.attr("axis", 1)
    return list(range(axis, 0 if axis < 0 else op.rank(op.x)))


@gradient("Softmax")
def softmax(op: Op, dy: Value) -> Gradients:
    return [op.y * (dy - dynamic.total(dy * op.y, _softmax_axes(op), keepdims=True))]


@gradient("LogSoftmax")
def log_softmax(op: Op, dy: Value) -> Gradients:
    return [dy - op.y.exp() * dynamic.total(dy, _softmax_axes(op), keepdims=True)]


@gradient("Dropout")
def dropout(op: Op, dy: Value) -> Gradients:
    ratio, training = op.optional(1), op.optional(2)
    if training is None:
        return [dy]
    dropped = training.cast(dy.dtype) * (0.5 if ratio is None else ratio.cast(dy.dtype))
    return [dy * op.extra_output(1, torch.bool).cast(dy.dtype) / (1 - dropped)]
