"""Accumulates gradients and applies them to weights on the device."""

import warnings
from collections.abc import Collection, Mapping
from typing import Any

import torch
from torch import Tensor

from ..optim import LambConfig, SGDConfig, _OptimizerConfig
from .update_ops import ops

_SHARED = "shared_optimizer_state"


class Optimizer:
    def __init__(
        self, config: _OptimizerConfig, weights: Mapping[str, Tensor], known: Collection[str], clip: bool
    ) -> None:
        """Trains `weights`. The groups of `config` may name any of `known`."""
        self._config, self._clip = config, clip
        self._overrides = {
            name: {key: value for key, value in group.items() if key != "params"}
            for group in reversed(config.params)
            for name in group["params"]
        }
        if unknown := sorted(self._overrides.keys() - set(known)):
            warnings.warn(
                f"The optimizer's groups name weights that the model lacks: {unknown}.", stacklevel=3
            )
        self.sums: dict[str, Tensor] = {}
        """The gradients that wait for an update, summed over `pending` steps."""
        self.pending = 0
        self.state: dict[str, dict[str, Tensor]] = {}
        """As `state_dict` shows it. Moments are on the device. A count, on the CPU, is the next update's."""
        if isinstance(config, SGDConfig):
            return
        for name, weight in weights.items():
            dtype = torch.promote_types(weight.dtype, torch.float32)
            self.state[name] = {
                key: torch.zeros_like(weight, dtype=dtype) for key in ("Moment_1", "Moment_2")
            }
            holder, key = (_SHARED, "Step") if isinstance(config, LambConfig) else (name, "Update_Count")
            self.state.setdefault(holder, {})[key] = torch.ones(1, dtype=torch.int64, device="cpu")

    def move(self, device: torch.device) -> None:
        for table in (self.sums, *self.state.values()):
            table.update({key: t.to(device) for key, t in table.items() if not t.is_cpu})

    def accumulate(self, gradients: Mapping[str, Tensor]) -> None:
        """Takes ownership of `gradients`."""
        for name, gradient in gradients.items():
            self.sums[name] = self.sums[name] + gradient if name in self.sums else gradient
        self.pending += 1

    def update(self, weights: Mapping[str, Tensor], lr: float) -> None:
        """Applies the mean of the pending gradients. A weight that got none stays as it is."""
        sums, scale = self.sums, 1 / self.pending
        self.sums, self.pending = {}, 0
        if isinstance(self._config, SGDConfig):
            for name, gradient in sums.items():
                ops.sgd.default(weights[name], gradient, lr * scale)
            return
        is_lamb = isinstance(self._config, LambConfig)
        rule = ops.lamb.default if is_lamb else ops.adam.default
        norm = ops.joint_norm.default(list(sums.values())) if self._clip and sums else None
        defaults: dict[str, Any] = self._config.defaults | {"lr": lr, "scale": scale}
        shared_count = _take(self.state[_SHARED]["Step"]) if is_lamb else 0
        for name, gradient in sums.items():
            state = self.state[name]
            count = shared_count if is_lamb else _take(state["Update_Count"])
            settings = defaults | self._overrides.get(name, {})
            rule(weights[name], state["Moment_1"], state["Moment_2"], gradient, norm, count=count, **settings)


def _take(counter: Tensor) -> int:
    array = counter.numpy()
    array[0] += 1
    return int(array[0]) - 1
