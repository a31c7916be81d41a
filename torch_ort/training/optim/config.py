"""The hyperparameters of each optimizer. Bad ones raise `AssertionError`, as callers of this API expect."""

import enum
import math
import numbers
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

Group = Mapping[str, Any]


def expect(condition: bool, message: str) -> None:
    """An `assert` that `python -O` keeps."""
    if not condition:
        raise AssertionError(message)


class _OptimizerConfig:
    """Hyperparameters are attributes. A group in `params` overrides them for the weights that it names."""

    name: ClassVar[str]
    lr: float

    def __init__(self, params: Sequence[Group], **hyperparameters: Any) -> None:
        expect(isinstance(params, list | tuple), f"params must be a list of groups, not {params!r}.")
        _check(hyperparameters)
        self._names = list(hyperparameters)
        vars(self).update(hyperparameters)
        self.params = [self._group(group) for group in params]

    @property
    def defaults(self) -> dict[str, Any]:
        """The hyperparameters of a weight that is in no group."""
        return {name: getattr(self, name) for name in self._names}

    def __repr__(self) -> str:
        arguments = ", ".join(f"{k}={v!r}" for k, v in {"params": self.params, **self.defaults}.items())
        return f"{type(self).__name__}({arguments})"

    def _group(self, group: Group) -> dict[str, Any]:
        names = group.get("params") if isinstance(group, Mapping) else None
        expect(
            isinstance(names, list | tuple) and all(isinstance(name, str) for name in names),
            f"A group must be a dict with a list of weights' names under 'params', not {group!r}.",
        )
        overrides = {"lambda_coef" if k == "lambda" else k: v for k, v in group.items() if k != "params"}
        expect("lr" not in overrides, "A group cannot have an 'lr' of its own.")
        unknown = sorted(overrides.keys() - self._names)
        expect(not unknown, f"{type(self).__name__} has no {unknown}; it has {self._names}.")
        _check(self.defaults | overrides)
        return {"params": list(group["params"]), **overrides}


class SGDConfig(_OptimizerConfig):
    """Plain gradient descent. Its gradients are never clipped."""

    name = "SGDOptimizer"

    def __init__(self, params: Sequence[Group] = (), lr: float = 0.001) -> None:
        expect(not params, "SGDConfig has no hyperparameter that a group could set: params must be empty.")
        super().__init__(params, lr=lr)


class AdamConfig(_OptimizerConfig):
    """Adam with decoupled weight decay. `alpha` and `beta` are PyTorch's `betas`, `lambda_coef` its decay."""

    name = "AdamOptimizer"

    class DecayMode(enum.IntEnum):
        BEFORE_WEIGHT_UPDATE = 0
        AFTER_WEIGHT_UPDATE = 1

    def __init__(
        self,
        params: Sequence[Group] = (),
        lr: float = 0.001,
        alpha: float = 0.9,
        beta: float = 0.999,
        lambda_coef: float = 0.0,
        epsilon: float = 1e-8,
        max_norm_clip: float = 1.0,
        do_bias_correction: bool = True,
        weight_decay_mode: DecayMode = DecayMode.BEFORE_WEIGHT_UPDATE,
    ) -> None:
        super().__init__(
            params,
            lr=lr,
            alpha=alpha,
            beta=beta,
            lambda_coef=lambda_coef,
            epsilon=epsilon,
            max_norm_clip=max_norm_clip,
            do_bias_correction=do_bias_correction,
            weight_decay_mode=weight_decay_mode,
        )


class LambConfig(_OptimizerConfig):
    """Adam's direction, scaled for each weight by the ratio of the weight's norm to the direction's."""

    name = "LambOptimizer"

    def __init__(
        self,
        params: Sequence[Group] = (),
        lr: float = 0.001,
        alpha: float = 0.9,
        beta: float = 0.999,
        lambda_coef: float = 0.0,
        ratio_min: float = -math.inf,
        ratio_max: float = math.inf,
        epsilon: float = 1e-6,
        max_norm_clip: float = 1.0,
        do_bias_correction: bool = False,
    ) -> None:
        super().__init__(
            params,
            lr=lr,
            alpha=alpha,
            beta=beta,
            lambda_coef=lambda_coef,
            ratio_min=ratio_min,
            ratio_max=ratio_max,
            epsilon=epsilon,
            max_norm_clip=max_norm_clip,
            do_bias_correction=do_bias_correction,
        )


def _check(given: Mapping[str, Any]) -> None:
    for name, value in given.items():
        if name == "do_bias_correction":
            ok, wanted = isinstance(value, bool), "True or False"
        elif name == "weight_decay_mode":
            ok, wanted = value in list(AdamConfig.DecayMode), "an AdamConfig.DecayMode"
        elif not isinstance(value, numbers.Real) or math.isnan(value):
            ok, wanted = False, "a number"
        else:
            ok, wanted = name == "ratio_min" or not value < 0, "zero or more"
        expect(ok, f"{name} must be {wanted}, not {value!r}.")
    if "ratio_min" in given:
        expect(given["ratio_min"] <= given["ratio_max"], "ratio_min must not exceed ratio_max.")
    if given.get("do_bias_correction"):
        expect(max(given["alpha"], given["beta"]) < 1, "Bias correction needs alpha and beta below 1.")
