"""What a row is, and the decorator that adds one."""

from collections.abc import Callable
from dataclasses import dataclass

import torch

from benchmarks.jobs import Job


@dataclass(frozen=True)
class Scale:
    """Multiples of a workload's usual batch size and depth."""

    batch: int = 1
    depth: int = 1


Builder = Callable[[Scale], Job]


@dataclass(frozen=True)
class Workload:
    name: str
    title: str
    group: str  # Rows of one group share a geometric mean.
    traits: frozenset[str]
    builder: Builder

    def build(self, scale: Scale) -> Job:
        """The same weights and batches in every process."""
        torch.manual_seed(0)
        return self.builder(scale)


WORKLOADS: dict[str, Workload] = {}


def workload(group: str, title: str, *traits: str) -> Callable[[Builder], Builder]:
    """Registers a workload under its function's name.

    Sides choose their rows by trait. These traits also change how a row is measured or reported:
    "random": results depend on a device's random numbers, and so are not compared.
    "varied": shapes change from step to step, so every side must be timed on the same steps.
    "unread": results are dropped, so the ort device runs in immediate mode, or it would skip the work.
    "bfloat16": results are compared with a tolerance that suits 8 bits of precision.
    "fixed depth": the model is a published one, whose depth cannot be scaled.
    "application": the row also counts in the means over the applications.
    """

    def register(builder: Builder) -> Builder:
        WORKLOADS[builder.__name__] = Workload(builder.__name__, title, group, frozenset(traits), builder)
        return builder

    return register
