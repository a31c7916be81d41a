"""One call that runs a step on `cpu` and on `ort`, and says how they differ."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from ..providers import Device, index_of
from ..statistics import stats
from ..testing import stage
from .agreement import Difference, differences, watch
from .calls import Call
from .timing import Timing, time_steps

__all__ = ["Comparison", "Difference", "Timing", "compare"]


@dataclass(frozen=True)
class Comparison:
    cpu: Timing
    ort: Timing
    compared: list[Difference]
    """The outputs of each module as it returned, each gradient, the step's result, then the new weights."""
    is_random: bool
    """Whether the step draws random numbers other than dropout's on its device, and so cannot agree."""
    fallbacks: int
    """The calls in one step that PyTorch's CPU kernels computed."""

    @property
    def agrees(self) -> bool:
        return self.first_difference is None

    @property
    def first_difference(self) -> Difference | None:
        return next((difference for difference in self.compared if difference.is_too_large), None)

    @property
    def speed_up(self) -> float:
        return self.cpu.step_ms / self.ort.step_ms

    def __str__(self) -> str:
        cpu, ort = self.cpu, self.ort
        lines = [
            f"{'':10}{'cpu':>12}{'ort':>12}",
            f"{'step':10}{cpu.step_ms:9.2f} ms{ort.step_ms:9.2f} ms   {self.speed_up:.2f}x the speed",
            f"{'start-up':10}{cpu.start_ms:9.0f} ms{ort.start_ms:9.0f} ms   {self._break_even()}",
            f"{'memory':10}{cpu.peak_mib:8.0f} MiB{ort.peak_mib:8.0f} MiB",
            self._verdict(),
        ]
        if self.fallbacks:
            lines.append(
                f"{self.fallbacks} calls a step fall back to the CPU: torch_ort.explain() names them."
            )
        return "\n".join(lines)

    def _break_even(self) -> str:
        if self.speed_up <= 1:
            return "never ahead: see torch_ort.explain()"
        steps = (self.ort.start_ms - self.cpu.start_ms) / (self.cpu.step_ms - self.ort.step_ms)
        return f"ahead from step {max(0, int(steps)) + 1}"

    def _verdict(self) -> str:
        if (first := self.first_difference) is None:
            largest = max(self.compared, key=lambda difference: difference.error)
            return f"They agree in {len(self.compared)} results. The largest difference is in {largest}."
        cause = " The step draws random numbers, which differ between devices." if self.is_random else ""
        return f"They DIFFER, first in {first}.{cause}"


def compare(
    step: Callable[..., Any],
    /,
    *args: Any,
    steps: int = 30,
    device: Device = None,
    tolerance: float | None = None,
    **kwargs: Any,
) -> Comparison:
    """Runs `step(*args, **kwargs)` on `cpu` and on `device`, on copies of the step and its arguments.

    `step` may be a module. Whatever holds tensors must be an argument: the model, its optimizer, the batch.

    Args:
        steps: How often it is called for the times.
        tolerance: The largest difference that agrees, as a share of a tensor's largest magnitude. The default
            follows the narrowest floats that the step gives.
    """
    if steps < 2:
        raise ValueError(f"compare needs at least 2 steps to tell start-up from speed, not {steps}")
    call, host, ort = Call(step, args, kwargs), torch.device("cpu"), torch.device("ort", index_of(device))
    with torch.random.fork_rng([ort.index], device_type="ort"):
        seed = torch.get_rng_state()
        expected = watch(call.copy_to(host))  # First, so that neither side is timed over an import.
        if not expected.results:
            raise ValueError("compare has nothing to compare: return a tensor, or pass a module to the step.")
        on_cpu, before = time_steps(call, host, steps), stats()
        on_ort, after = time_steps(call, ort, steps), stats()
        if (after.ops, after.fallbacks) == (before.ops, before.fallbacks):
            raise ValueError(
                "The step ran nothing on ort. compare moves only its arguments: pass the model and the batch."
            )
        torch.set_rng_state(seed)
        with stage("fused"):
            actual = watch(call.copy_to(ort))
    fallbacks = -((before.fallbacks.total() - after.fallbacks.total()) // steps)
    return Comparison(on_cpu, on_ort, differences(expected, actual, tolerance), actual.is_random, fallbacks)
