"""Learning rates that change from epoch to epoch."""

from __future__ import annotations

import inspect
import numbers
from collections.abc import Iterator
from typing import Any, Self


class BaseLearningRate:
    """A subclass keeps its constructor's arguments as attributes, and sets `value_` or overrides `value`."""

    value_: float | None = None

    @property
    def value(self) -> float | None:
        """The present rate. It is None before `init_learning_rate`."""
        return self.value_

    @property
    def needs_grad(self) -> bool:
        """Whether the rule keeps earlier gradients, which `OrtGradientOptimizer` does not."""
        return False

    def init_learning_rate(self) -> Self:
        """Starts over."""
        raise NotImplementedError(f"{type(self).__name__} must implement init_learning_rate().")

    def update_learning_rate(self, t: int) -> Self:
        """Sets the rate that follows epoch `t`."""
        raise NotImplementedError(f"{type(self).__name__} must implement update_learning_rate(t).")

    def loop(self, n: int = 1000) -> Iterator[float | None]:
        """The rates at t = 0 to n - 1."""
        self.init_learning_rate()
        for t in range(1, n + 1):
            yield self.value
            self.update_learning_rate(t)

    def __repr__(self) -> str:
        names = [name for name in inspect.signature(type(self)).parameters if hasattr(self, name)]
        return f"{type(self).__name__}({', '.join(f'{name}={getattr(self, name)!r}' for name in names)})"

    @staticmethod
    def select(class_name: BaseLearningRate | str | float, **kwargs: Any) -> BaseLearningRate:
        """An instance as it is, a new one of the named class, or `LearningRateSGD` from this `eta0`."""
        if isinstance(class_name, BaseLearningRate):
            return class_name
        if isinstance(class_name, numbers.Real):
            return LearningRateSGD(float(class_name), **kwargs)
        if not isinstance(class_name, str) or class_name not in _CLASSES:
            raise ValueError(
                f"learning_rate must be a BaseLearningRate, a number or one of {list(_CLASSES)}, "
                f"not {class_name!r}."
            )
        return _CLASSES[class_name](**kwargs)


class LearningRateSGD(BaseLearningRate):
    """From `eta0`, `learning_rate` is "constant", "invscaling" (`power_t`) or "optimal" (`alpha`)."""

    def __init__(
        self,
        eta0: float = 0.01,
        alpha: float = 0.0001,
        power_t: float = 0.25,
        learning_rate: str = "invscaling",
    ) -> None:
        if learning_rate not in ("constant", "invscaling", "optimal"):
            raise ValueError(f"learning_rate must be constant, invscaling or optimal, not {learning_rate!r}.")
        if learning_rate == "optimal" and not alpha > 0:
            raise ValueError(f"The optimal schedule needs a positive alpha, not {alpha!r}.")
        self.eta0, self.alpha, self.power_t, self.learning_rate = eta0, alpha, power_t, learning_rate

    def init_learning_rate(self) -> Self:
        self.value_ = self.eta0
        return self

    def update_learning_rate(self, t: int) -> Self:
        self.value_ = self.eta0
        if self.learning_rate == "invscaling":
            self.value_ = self.eta0 / (t + 1) ** self.power_t
        elif self.learning_rate == "optimal":
            typical_weight = self.alpha**-0.25
            start = 2 * (1 + typical_weight) / (typical_weight * self.alpha)
            self.value_ = self.eta0 * start / (start + t)
        return self


class LearningRateSGDNesterov(LearningRateSGD):
    """The same schedules with momentum, which `OrtGradientOptimizer` refuses."""

    def __init__(
        self,
        eta0: float = 0.01,
        alpha: float = 0.0001,
        power_t: float = 0.25,
        learning_rate: str = "invscaling",
        momentum: float = 0.9,
        nesterov: bool = True,
    ) -> None:
        super().__init__(eta0, alpha, power_t, learning_rate)
        self.momentum, self.nesterov = momentum, nesterov

    @property
    def needs_grad(self) -> bool:
        return True


_CLASSES: dict[str, type[BaseLearningRate]] = {
    **dict.fromkeys(["SGD", "LearningRateSGD"], LearningRateSGD),
    **dict.fromkeys(["Nesterov", "SGDNesterov", "LearningRateSGDNesterov"], LearningRateSGDNesterov),
}
