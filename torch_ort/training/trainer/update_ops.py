"""The update rules as ops of the device, which overwrite a weight and its moments in one pass."""

import torch

from ...lower import Graph, Number, Value, lowering
from .. import updates
from ..optim import AdamConfig

_ADAPTIVE = (
    "Tensor(a!) weight, Tensor(b!) first, Tensor(c!) second, Tensor gradient, Tensor? norm, float scale, "
    "float lr, int count, float alpha, float beta, float lambda_coef, float epsilon, float max_norm_clip, "
    "bool do_bias_correction"
)
_library = torch.library.Library("ort_training", "DEF")
_library.define("joint_norm(Tensor[] gradients) -> Tensor")
_library.define("sgd(Tensor(a!) weight, Tensor gradient, float lr) -> ()")
_library.define(f"adam({_ADAPTIVE}, int weight_decay_mode) -> ()")
_library.define(f"lamb({_ADAPTIVE}, float ratio_min, float ratio_max) -> ()")

ops = torch.ops.ort_training


@lowering(ops.joint_norm, meta=False, widen=False)
def joint_norm(g: Graph, gradients: list[Value]) -> Value:
    return updates.l2_norm(gradients)


@lowering(ops.sgd, meta=False)
def sgd(g: Graph, weight: Value, gradient: Value, lr: Number) -> None:
    g.write(weight, updates.sgd(weight, gradient, lr))


@lowering(ops.adam, meta=False)
def adam(
    g: Graph,
    weight: Value,
    first: Value,
    second: Value,
    gradient: Value,
    norm: Value | None,
    scale: Number,
    lr: Number,
    count: Number,
    alpha: float,
    beta: float,
    decay: float,
    epsilon: float,
    max_norm: float,
    bias_correction: bool,
    decay_mode: int,
) -> None:
    rule = (
        updates.adam_after if decay_mode == AdamConfig.DecayMode.AFTER_WEIGHT_UPDATE else updates.adam_before
    )
    state = updates.State(weight, first, second)
    settings = updates.Settings(alpha, beta, epsilon, decay, bias_correction)
    _write(g, state, rule(state, _prepared(gradient, scale, norm, max_norm), lr, count, settings))


@lowering(ops.lamb, meta=False)
def lamb(
    g: Graph,
    weight: Value,
    first: Value,
    second: Value,
    gradient: Value,
    norm: Value | None,
    scale: Number,
    lr: Number,
    count: Number,
    alpha: float,
    beta: float,
    decay: float,
    epsilon: float,
    max_norm: float,
    bias_correction: bool,
    ratio_min: float,
    ratio_max: float,
) -> None:
    state = updates.State(weight, first, second)
    settings = updates.Settings(alpha, beta, epsilon, decay, bias_correction)
    gradient = _prepared(gradient, scale, norm, max_norm)
    _write(g, state, updates.lamb(state, gradient, lr, count, settings, ratio_min, ratio_max))


def _prepared(gradient: Value, scale: Number, norm: Value | None, max_norm: float) -> Value:
    """`gradient * scale`, clipped if there is a `norm`: that of all the gradients before scaling."""
    if norm is None:
        return gradient if scale == 1 else gradient * scale
    return gradient * (updates.clip_factor(norm * scale, max_norm) * scale).cast(gradient.dtype)


def _write(g: Graph, old: updates.State, new: updates.State) -> None:
    for operand, value in zip(old, new, strict=True):
        g.write(operand, value)
