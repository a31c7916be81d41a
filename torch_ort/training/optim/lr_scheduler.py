"""Learning rates that rise from zero, then follow a curve."""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence
from typing import TYPE_CHECKING

from .config import expect

if TYPE_CHECKING:
    from ..trainer.step_info import TrainStepInfo


class _LRScheduler:
    """The base of schedulers. A subclass implements `get_lr`."""

    _last_lr: Sequence[float] = ()

    def get_lr(self, train_step_info: TrainStepInfo) -> list[float]:
        """The rate of the next update, in a list of one."""
        raise NotImplementedError(f"{type(self).__name__} must implement get_lr(train_step_info).")

    def get_last_lr(self) -> list[float]:
        """The rate of the last training step, in a list of one. It is empty before the first."""
        return list(self._last_lr)

    def _step(self, train_step_info: TrainStepInfo) -> list[float]:
        self._last_lr = self.get_lr(train_step_info)
        return self.get_last_lr()


class _WarmupLRScheduler(_LRScheduler):
    def __init__(self, total_steps: int, warmup: float = 0.002) -> None:
        expect(
            isinstance(total_steps, numbers.Integral) and total_steps > 0,
            f"total_steps must be a positive integer, not {total_steps!r}.",
        )
        expect(0 <= warmup < 1, f"warmup is a share of total_steps, from 0 to below 1, not {warmup!r}.")
        self.total_steps, self.warmup = total_steps, warmup

    def get_lr(self, train_step_info: TrainStepInfo) -> list[float]:
        lr, step = train_step_info.optimizer_config.lr, train_step_info.optimization_step
        ramp = self.warmup * self.total_steps
        return [lr * step / max(1, ramp) if step < ramp else self._after_warmup(lr, step, ramp)]

    def _after_warmup(self, lr: float, step: int, ramp: float) -> float:
        raise NotImplementedError


class ConstantWarmupLRScheduler(_WarmupLRScheduler):
    """Holds the rate after the warm-up."""

    def _after_warmup(self, lr: float, step: int, ramp: float) -> float:
        return lr


class LinearWarmupLRScheduler(_WarmupLRScheduler):
    """Falls in a line to zero at `total_steps`."""

    def _after_warmup(self, lr: float, step: int, ramp: float) -> float:
        return lr * max(0, self.total_steps - step) / max(1, self.total_steps - ramp)


class CosineWarmupLRScheduler(_WarmupLRScheduler):
    """Follows `cycles` periods of a cosine between the rate and zero."""

    def __init__(self, total_steps: int, cycles: float = 0.5, warmup: float = 0.002) -> None:
        super().__init__(total_steps, warmup)
        expect(cycles > 0, f"cycles must be positive, not {cycles!r}.")
        self.cycles = cycles

    def _after_warmup(self, lr: float, step: int, ramp: float) -> float:
        progress = (step - ramp) / max(1, self.total_steps - ramp)
        return lr * (1 + math.cos(2 * math.pi * self.cycles * progress)) / 2


class PolyWarmupLRScheduler(_WarmupLRScheduler):
    """Falls to `lr_end` at `total_steps`, as a power of the steps that remain."""

    def __init__(
        self, total_steps: int, lr_end: float = 1e-7, power: float = 1.0, warmup: float = 0.002
    ) -> None:
        super().__init__(total_steps, warmup)
        expect(lr_end >= 0 and power >= 0, f"lr_end and power cannot be negative: {lr_end!r}, {power!r}.")
        self.lr_end, self.power = lr_end, power

    def _after_warmup(self, lr: float, step: int, ramp: float) -> float:
        if step > self.total_steps:
            return self.lr_end
        remaining = (self.total_steps - step) / (self.total_steps - ramp)
        return (lr - self.lr_end) * remaining**self.power + self.lr_end
