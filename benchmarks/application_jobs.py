"""Jobs whose step draws its own inputs on the host, and is free in how it calls the model."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from benchmarks.jobs import Batch, Compiler, Job, Step


class Source:
    """The random inputs of one step. They depend on its number alone, so every side gets the same."""

    def __init__(self, step_number: int) -> None:
        self._generator = torch.Generator().manual_seed(step_number + 1)  # The weights have seed 0.

    def integers(self, low: int, high: int, *shape: int) -> Tensor:
        """From `low` up to, but not including, `high`."""
        return torch.randint(low, high, shape, generator=self._generator)

    def integer(self, low: int, high: int) -> int:
        return int(self.integers(low, high))

    def normal(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self._generator)


# From the model, the step's source and the device to a tensor on that device.
Computation = Callable[[Any, Source, str], Tensor]


@dataclass
class Application(Job):
    batches: list[Batch] = field(default_factory=list, init=False)
    compute: Computation

    def batch_at(self, index: int) -> tuple[Source]:
        return (Source(index),)


@dataclass
class Learning(Application):
    """Minimises what `compute` gives."""

    optimizer: Callable[..., torch.optim.Optimizer]
    largest_gradient_norm: float | None = None
    trains: ClassVar[bool] = True

    def eager(self, device: str, **optimizer_options: Any) -> Step:
        model = self.model.to(device).train()
        optimizer = self.optimizer(model.parameters(), **optimizer_options)

        def step(source: Source) -> float:
            optimizer.zero_grad()
            loss = self.compute(model, source, device)
            loss.backward()
            if self.largest_gradient_norm is not None:
                nn.utils.clip_grad_norm_(model.parameters(), self.largest_gradient_norm)
            optimizer.step()
            return loss.item()

        return step


class Serving(Application):
    """Reads back what `compute` gives. The model is one of transformers'."""

    def compile(self, compiler: Compiler) -> None:
        model: Any = self.model
        # `generate` would bypass a wrapper around the model, and it calls an encoder directly.
        for module in [model, model.get_encoder()] if model.config.is_encoder_decoder else [model]:
            module.forward = compiler(module.forward)

    def eager(self, device: str) -> Step:
        model = self.model.to(device).eval()

        @torch.no_grad()
        def step(source: Source) -> Tensor:
            return self.compute(model, source, device).cpu()

        return step
