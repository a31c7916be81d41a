"""Where a training run stands."""

from dataclasses import dataclass, field

from ..optim.config import _OptimizerConfig, expect


@dataclass
class TrainStepInfo:
    optimizer_config: _OptimizerConfig
    all_finite: bool = True
    """Always true in a trainer: only mixed precision would skip an update."""
    fetches: list[str] = field(default_factory=list)
    """The outputs that a step returns, in this order. If empty, all of them."""
    optimization_step: int = 0
    """The number of updates so far."""
    step: int = 0
    """The number of calls of `train_step` so far."""

    def __post_init__(self) -> None:
        expect(isinstance(self.optimizer_config, _OptimizerConfig), "optimizer_config must come from optim.")
        expect(isinstance(self.all_finite, bool), "all_finite must be True or False.")
        expect(
            isinstance(self.fetches, list) and all(isinstance(name, str) for name in self.fetches),
            "fetches must be a list of names.",
        )
        expect(
            all(isinstance(count, int) and count >= 0 for count in (self.optimization_step, self.step)),
            "optimization_step and step must be integers from 0.",
        )
