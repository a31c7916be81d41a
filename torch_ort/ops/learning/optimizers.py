"""The fused optimizer steps, and the two ops of gradient scaling."""

import functools
import math
import operator
from collections.abc import Sequence

import torch

from ... import _C
from ...graph.shapes import inverse
from ...lower import Graph, Number, Value, composite, lowering, require
from ...primitives.elementary import expm1, log1p, maximum

aten = torch.ops.aten


def _single(x: Value, name: str) -> Value:
    require(x.numel == 1, f"{name} must be a 1-element tensor.")
    return x.reshape(())


def _require_lengths(params: Sequence[Value], *others: Sequence[Value]) -> None:
    for tensors in others:
        require(
            len(tensors) == len(params), f"Expected lists of {len(params)} tensors, but got {len(tensors)}"
        )


class _Update:
    """The update of one parameter, computed in the order of its memory so that nothing is transposed."""

    def __init__(self, g: Graph, param: Value, grad_scale: Value | None, found_inf: Value | None) -> None:
        require(param.is_float, f"{g.op_name} needs floating-point parameters, but got {param.dtype}")
        self.g, self._param, self._order = g, param, g.order_of(param)
        self._scale = None if grad_scale is None else self.scalar(grad_scale, "grad_scale")
        self._skip = None if found_inf is None else self.scalar(found_inf, "found_inf").eq(1)

    def scalar(self, x: Value, name: str) -> Value:
        return _single(x, name).cast(self._param.dtype)

    def read(self, x: Value) -> Value:
        require(
            x.shape == self._param.shape and self.g.dtype_of(x) == self.g.dtype_of(self._param),
            f"{self.g.op_name}: a parameter, its gradient and its state must have the same size and dtype",
        )
        return x.permute(self._order)

    def write(self, x: Value, value: Value) -> Value:
        kept = value if self._skip is None else self.g.where(self._skip, self.read(x), value)
        self.g.write(x, kept.permute(inverse(self._order)))
        return value

    def gradient(self, grad: Value, maximize: bool, weight_decay: Number) -> Value:
        """The direction to descend. A scaled gradient is left unscaled."""
        value = self.read(grad)
        if self._scale is not None:
            value = self.write(grad, value / self._scale)
        if maximize:
            value = -value
        return value if weight_decay == 0 else value + self.read(self._param) * weight_decay


def _bias_correction(g: Graph, beta: Number, step: Value) -> Value:
    """1 - beta**step, which as written would lose four digits to cancellation in float32."""
    return -expm1(step * log1p(g.scalar(beta - 1, step.dtype)))


@lowering(
    aten._fused_adam_.default,
    aten._fused_adam_.tensor_lr,
    aten._fused_adamw_.default,
    aten._fused_adamw_.tensor_lr,
    meta=False,
)
def fused_adam(
    g: Graph,
    params: list[Value],
    grads: list[Value],
    averages: list[Value],
    squares: list[Value],
    largest_squares: list[Value],
    steps: list[Value],
    lr: Value,
    beta1: Number,
    beta2: Number,
    weight_decay: Number,
    eps: Number,
    amsgrad: bool,
    maximize: bool,
    grad_scale: Value | None,
    found_inf: Value | None,
) -> None:
    _require_lengths(params, grads, averages, squares, steps, largest_squares if amsgrad else params)
    decoupled = "adamw" in g.op_name
    for i, param in enumerate(params):
        update = _Update(g, param, grad_scale, found_inf)
        rate, step = update.scalar(lr, "lr"), update.scalar(steps[i], "step")
        grad = update.gradient(grads[i], maximize, 0 if decoupled else weight_decay)
        average, square, value = update.read(averages[i]), update.read(squares[i]), update.read(param)
        average = update.write(averages[i], average + (grad - average) * (1 - beta1))
        square = update.write(squares[i], square * beta2 + grad * (1 - beta2) * grad)
        if amsgrad:
            square = update.write(largest_squares[i], maximum(update.read(largest_squares[i]), square))
        if decoupled:
            value = value * (1 - rate * weight_decay)
        spread = square.sqrt() * (1 / _bias_correction(g, beta2, step).sqrt()) + eps
        update.write(param, value - rate / _bias_correction(g, beta1, step) * average / spread)


@lowering(aten._fused_sgd_.default, aten._fused_sgd_.tensor_lr, meta=False)
def fused_sgd(
    g: Graph,
    params: list[Value],
    grads: list[Value],
    velocities: list[Value],
    weight_decay: Number,
    momentum: Number,
    lr: Value,
    dampening: Number,
    nesterov: bool,
    maximize: bool,
    is_first_step: bool,
    grad_scale: Value | None,
    found_inf: Value | None,
) -> None:
    _require_lengths(params, grads, params if momentum == 0 else velocities)
    for i, param in enumerate(params):
        update = _Update(g, param, grad_scale, found_inf)
        grad = update.gradient(grads[i], maximize, weight_decay)
        if momentum != 0:
            velocity = (
                grad if is_first_step else update.read(velocities[i]) * momentum + grad * (1 - dampening)
            )
            update.write(velocities[i], velocity)
            grad = grad + velocity * momentum if nesterov else velocity
        update.write(param, update.read(param) - grad * update.scalar(lr, "lr"))


@lowering(aten._fused_adagrad_.default, aten._fused_adagrad_.tensor_lr, meta=False)
def fused_adagrad(
    g: Graph,
    params: list[Value],
    grads: list[Value],
    sums: list[Value],
    steps: list[Value],
    lr: Value,
    lr_decay: Number,
    weight_decay: Number,
    eps: Number,
    maximize: bool,
    grad_scale: Value | None,
    found_inf: Value | None,
) -> None:
    _require_lengths(params, grads, sums, steps)
    for i, param in enumerate(params):
        update = _Update(g, param, grad_scale, found_inf)
        rate = update.scalar(lr, "lr") / (1 + (update.scalar(steps[i], "step") - 1) * lr_decay)
        grad = update.gradient(grads[i], maximize, weight_decay)
        total = update.write(sums[i], update.read(sums[i]) + grad * grad)
        update.write(param, update.read(param) - rate * grad / (total.sqrt() + eps))


def _single_of(g: Graph, x: Value, name: str, dtype: torch.dtype) -> Value:
    require(g.dtype_of(x) == dtype, f"{name} must be a {dtype} tensor.")
    return _single(x, name)


torch.library.define("ort::unscale_", "(Tensor(a!)[] grads, Tensor(b!) found_inf, Tensor inv_scale) -> ()")


@composite(aten._amp_foreach_non_finite_check_and_unscale_)
def unscale_after_errors(grads: list[torch.Tensor], found_inf: torch.Tensor, inv_scale: torch.Tensor) -> None:
    """A GradScaler that meets an error after this call takes the next step's gradients for unscaled."""
    if found_inf.device.type == "ort":
        _C.flush_own(found_inf.get_device(), "before unscaling gradients")
    torch.ops.ort.unscale_(grads, found_inf, inv_scale)


@lowering(torch.ops.ort.unscale_, meta=False)
def check_and_unscale(g: Graph, grads: list[Value], found_inf: Value, inv_scale: Value) -> None:
    found = _single_of(g, found_inf, "found_inf", torch.float32)
    factor = _single_of(g, inv_scale, "inv_scale", torch.float32)
    counts = []
    for grad in grads:
        require(grad.is_float, f"{g.op_name} needs floating-point gradients, but got {grad.dtype}")
        order = g.order_of(grad)
        value = grad.permute(order)
        counts.append((~(abs(value) < math.inf)).cast(torch.float32).reduce("ReduceSum"))
        g.write(grad, (value * factor.cast(grad.dtype)).permute(inverse(order)))
    if counts:
        g.write(found_inf, g.where(functools.reduce(operator.add, counts) > 0, 1, found))


@lowering(aten._amp_update_scale_, meta=False)
def update_scale(
    g: Graph,
    scale: Value,
    tracker: Value,
    found_inf: Value,
    growth: Number,
    backoff: Number,
    interval: Number,
) -> None:
    current = _single_of(g, scale, "current_scale", torch.float32)
    successes = _single_of(g, tracker, "growth_tracker", torch.int32) + 1
    overflowed = _single_of(g, found_inf, "found_inf", torch.float32).ne(0)
    is_due = successes.eq(interval)
    grown = g.where(is_due & (abs(current * growth) < math.inf), current * growth, current)
    g.write(scale, g.where(overflowed, current * backoff, grown))
    g.write(tracker, g.where(overflowed | is_due, 0, successes))
