"""The kinds of work that are timed, each with its step in ordinary eager PyTorch."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

# A step takes one batch of host tensors, and returns its result on the host: a number, tensor or array.
Batch = tuple[Tensor, ...]
Step = Callable[..., Any]
Compiler = Callable[[Any], Any]


@dataclass
class Job(ABC):
    """A model on the host, and the batches that successive steps cycle through."""

    model: nn.Module
    batches: list[Batch]
    trains: ClassVar[bool] = False

    @abstractmethod
    def eager(self, device: str) -> Step:
        """Moves the model to `device` and returns its step."""

    def batch_at(self, index: int) -> tuple[Any, ...]:
        """The arguments of step number `index`: the same in every process."""
        return self.batches[index % len(self.batches)]

    def compile(self, compiler: Compiler) -> None:
        """Makes later steps call the model through `compiler`."""
        self.model = compiler(self.model)

    def varying_axes(self) -> list[int]:
        """The axes of the first input whose size differs between batches."""
        sizes = zip(*(batch[0].shape for batch in self.batches), strict=True)
        return [axis for axis, seen in enumerate(sizes) if len(set(seen)) > 1]


@dataclass
class Training(Job):
    """Fits a classifier. A batch is the raw inputs, then the labels; `prepare` runs on the host."""

    optimizer: Callable[..., torch.optim.Optimizer]
    lr: float
    prepare: Callable[..., Batch]
    trains: ClassVar[bool] = True

    def eager(self, device: str, **optimizer_options: Any) -> Step:
        model = self.model.to(device).train()
        optimizer = self.optimizer(model.parameters(), lr=self.lr, **optimizer_options)

        def step(*batch: Tensor) -> float:
            *inputs, labels = (tensor.to(device) for tensor in self.prepare(*batch))
            optimizer.zero_grad()
            loss = F.cross_entropy(model(*inputs), labels)
            loss.backward()
            optimizer.step()
            return loss.item()

        return step


class Inference(Job):
    def eager(self, device: str) -> Step:
        model = self.model.to(device).eval()

        @torch.no_grad()
        def step(*inputs: Tensor) -> Tensor:
            return model(*(tensor.to(device) for tensor in inputs)).cpu()

        return step


@dataclass
class Generation(Job):
    """Greedy decoding with a key-value cache. A batch is the prompts and their mask."""

    new_tokens: int

    def compile(self, compiler: Compiler) -> None:
        self.model.forward = compiler(self.model.forward)  # `generate` would bypass a wrapper.

    def eager(self, device: str) -> Step:
        model: Any = self.model.to(device).eval()

        def step(prompts: Tensor, mask: Tensor) -> Tensor:
            tokens = model.generate(
                prompts.to(device),
                attention_mask=mask.to(device),
                do_sample=False,
                use_cache=True,
                min_new_tokens=self.new_tokens,
                max_new_tokens=self.new_tokens,
                pad_token_id=model.config.eos_token_id,
            )
            return tokens[:, -self.new_tokens :].cpu()

        return step


@dataclass
class Additions(Job):
    """The cost of one op: `a + b`, many times, with only the last result read."""

    count: int

    def eager(self, device: str) -> Step:
        def step(a: Tensor, b: Tensor) -> Tensor:
            a, b = a.to(device), b.to(device)
            for _ in range(self.count - 1):
                a + b
            return (a + b).cpu()

        return step
