"""A program, as the Python source that is both run and printed."""

import functools
import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F

from .data import tensor

_IMPORTS = """\
from functools import partial
from math import inf, nan
import torch, torch.nn.functional as F
from tests.programs.data import tensor
"""


class Setting(NamedTuple):
    """What changes from run to run, besides the contents of the inputs."""

    n: int
    m: int
    s: float
    k: int


def scope():
    """The names that a program's source imports."""
    return {
        "partial": functools.partial,
        "inf": math.inf,
        "nan": math.nan,
        "torch": torch,
        "F": F,
        "tensor": tensor,
    }


@dataclass(frozen=True)
class Program:
    setup: tuple[str, ...]
    step: tuple[str, ...]
    results: tuple[str, ...]
    """What `step` returns. Its other values die before the flush, so the device may fuse them away."""
    settings: tuple[Setting, ...]
    updates: tuple[tuple[int, str], ...]
    """Writes to weights, each with the run that it precedes."""

    def source(self):
        """Defines `program(device)`, which yields the results of each run, by name."""
        results = ", ".join(f"{name}={name}" for name in self.results)
        lines = [
            "def program(device):",
            "new = partial(tensor, device)",
            *self.setup,
            "def step(run, n, m, s, k):",
            *(f"    {line}" for line in self.step),
            f"    return dict({results})",
            f"for run, setting in enumerate({[tuple(setting) for setting in self.settings]}):",
            *(f"    if run == {run}: {line}" for run, line in self.updates),
            "    yield step(run, *setting)",
        ]
        return "\n    ".join(lines)

    def function(self):
        names = scope()
        exec(self.source(), names)
        return names["program"]

    def script(self, provider):
        """A script that shows the mismatch on `provider`, if run from the root of the repository."""
        call = f"print(compare(program, bind({provider!r})).mismatch)"
        return f"{_IMPORTS}from tests.programs.compare import bind, compare\n\n{self.source()}\n\n{call}\n"
