"""The update rules and gradient clipping, as functions on graph values of any opset.

A learning rate or an update count is a number, or a value with one element.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from ..graph import Number, Value


class State(NamedTuple):
    """A weight, and the running means of its gradient and of its squared gradient."""

    weight: Value
    first: Value
    second: Value


class Settings(NamedTuple):
    """What Adam and Lamb have in common."""

    alpha: float
    beta: float
    epsilon: float
    decay: float
    bias_correction: bool


def sgd(weight: Value, gradient: Value, lr: Value | Number) -> Value:
    return weight - gradient * _factor(lr, weight)


def adam_before(
    state: State, gradient: Value, lr: Value | Number, count: Value | Number, settings: Settings
) -> State:
    """Adam, with the weight decay inside the step. `count` is 1 for the first update."""
    state = _with_moments(state, gradient, settings)
    return state._replace(weight=sgd(state.weight, _direction(state, count, settings), lr))


def adam_after(
    state: State, gradient: Value, lr: Value | Number, count: Value | Number, settings: Settings
) -> State:
    """Adam, with the stepped weight decayed and the bias correction outside the root."""
    weight, first, second = state = _with_moments(state, gradient, settings)
    rate = _factor(lr, weight)
    c1, c2 = _corrections(count, settings)
    weight = sgd(weight, first / (second.sqrt() + settings.epsilon), rate * _factor(c2**0.5 / c1, weight))
    return state._replace(weight=weight * (1 - rate * settings.decay) if settings.decay else weight)


def lamb(
    state: State,
    gradient: Value,
    lr: Value | Number,
    count: Value | Number,
    settings: Settings,
    ratio_min: float = -math.inf,
    ratio_max: float = math.inf,
) -> State:
    """Adam's direction, scaled to the size of the weight."""
    state = _with_moments(state, gradient, settings)
    weight, direction = state.weight, _direction(state, count, settings)
    g, size, length = weight.g, l2_norm([weight]), l2_norm([direction])
    ratio = g.op("Min", g.op("Max", size / length, ratio_min), ratio_max)
    ratio = g.where((size > 0) & (length > 0), ratio, 1)
    return state._replace(weight=sgd(weight, direction, ratio * _factor(lr, weight)))


def l2_norm(values: Sequence[Value]) -> Value:
    """The norm of all the elements of `values` together, with no dims, in the widest of their dtypes."""
    dtype = functools.reduce(torch.promote_types, (x.dtype for x in values), torch.float32)
    return functools.reduce(operator.add, (_sum_of_squares(x.cast(dtype)) for x in values)).sqrt()


def clip_factor(norm: Value, max_norm: float) -> Value:
    """min(1, max_norm / norm), which is 1 and not NaN if both are zero."""
    return norm.g.where(norm <= max_norm, 1, max_norm / norm)


def clip_by_norm(gradients: Sequence[Value], max_norm: float, epsilon: float = 0.0) -> list[Value]:
    """Each gradient times min(1, max_norm / (their joint norm + epsilon))."""
    factor = clip_factor(l2_norm(gradients) + epsilon, max_norm)
    return [gradient * factor.cast(gradient.dtype) for gradient in gradients]


def _sum_of_squares(x: Value) -> Value:
    return x * x if x.has_shape and not x.rank else x.g.op("ReduceSumSquare", x, shape=(), keepdims=0)


def _factor(x: Value | Number, like: Value) -> Any:
    """`x` in a form that changes neither the dtype nor the shape of what it multiplies."""
    return x.reshape(()).cast(like.dtype) if isinstance(x, Value) else x


def _with_moments(state: State, gradient: Value, settings: Settings) -> State:
    first = state.first * settings.alpha + gradient * (1 - settings.alpha)
    second = state.second * settings.beta + gradient * gradient * (1 - settings.beta)
    return State(state.weight, first, second)


def _corrections(count: Value | Number, settings: Settings) -> tuple[Any, Any]:
    if not settings.bias_correction:
        return 1.0, 1.0
    if not isinstance(count, Value):
        return 1 - settings.alpha**count, 1 - settings.beta**count
    # In float32, 1 - 0.999 has only four correct digits.
    g, exponent = count.g, count.cast(torch.float64)
    return 1 - g.op("Pow", settings.alpha, exponent), 1 - g.op("Pow", settings.beta, exponent)


def _direction(state: State, count: Value | Number, settings: Settings) -> Value:
    weight, first, second = state
    if settings.bias_correction:
        c1, c2 = _corrections(count, settings)
        first, second = first * _factor(1 / c1, weight), second * _factor(1 / c2, weight)
    direction = first / (second.sqrt() + settings.epsilon)
    return direction + weight * settings.decay if settings.decay else direction
