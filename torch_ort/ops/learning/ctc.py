"""Connectionist temporal classification: a recurrence over time, a few ops for each step."""

from collections.abc import Sequence
from itertools import accumulate
from math import inf, nan
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ...lower import composite

aten = torch.ops.aten
Lengths = Sequence[int] | Tensor


def _listed(lengths: Lengths) -> list[int]:
    return lengths.flatten().tolist() if isinstance(lengths, Tensor) else list(lengths)


def _is_regular(log_probs: Tensor, targets: Tensor, steps: list[int], counts: list[int], blank: int) -> bool:
    """Whether the call is valid and has work to do. PyTorch's kernel words the error for any other."""
    if log_probs.dim() != 3 or not log_probs.numel() or log_probs.dtype not in (torch.float32, torch.float64):
        return False
    time, batch, classes = log_probs.shape
    if not (len(steps) == len(counts) == batch and min(*steps, *counts) >= 0 and max(steps) <= time):
        return False
    if not (0 <= blank < classes and targets.dtype in (torch.int32, torch.int64)):
        return False
    if targets.dim() == 1:
        return len(targets) == sum(counts)
    return targets.dim() == 2 and len(targets) == batch and targets.shape[1] >= max(counts)


class _Lattice:
    """The states of each target, which are its labels with blanks around them, at each step of time."""

    def __init__(
        self, log_probs: Tensor, targets: Tensor, steps: list[int], counts: list[int], blank: int
    ) -> None:
        device, longest = log_probs.device, max(counts)
        self.steps = torch.tensor(steps, device=device)[:, None]
        count = torch.tensor(counts, device=device)[:, None]
        self.labels = torch.full((len(counts), 2 * longest + 1), blank, device=device)
        if longest:
            position, targets = torch.arange(longest, device=device), targets.to(device)
            if targets.dim() == 1:
                starts = torch.tensor([0, *accumulate(counts[:-1])], device=device)[:, None]
                targets = targets[(starts + position).clamp(max=len(targets) - 1)]
            self.labels[:, 1::2] = targets[:, :longest].masked_fill(position >= count, blank)
        state = torch.arange(2 * longest + 1, device=device)
        emitted = log_probs.gather(2, self.labels.expand(len(log_probs), -1, -1))
        self.emitted = emitted.masked_fill(state > 2 * count, -inf)
        self.emitted[0, :, 2:] = -inf  # No path starts there, not even with an infinite score.
        self.is_final = (state == 2 * count) | (state == 2 * count - 1)
        self.is_first = state == 0

    def _next(self, paths: Tensor, shift: int, stays_apart: Tensor) -> Tensor:
        """Sums over the ways into a state: staying, moving on, and skipping a blank between unlike labels."""
        skipped = _shifted(paths, 2 * shift, -inf).masked_fill(stays_apart, -inf)
        return paths.logaddexp(_shifted(paths, shift, -inf)).logaddexp(skipped)

    def forward(self) -> tuple[Tensor, Tensor]:
        """The log-probability of each target, and of reaching each state at each step."""
        stays_apart = self.labels == _shifted(self.labels, 2, -1)
        paths = torch.zeros_like(self.emitted[0]).masked_fill(~self.is_first, -inf)
        history = []
        for emitted, is_running in zip(self.emitted, self.running(), strict=True):
            paths = torch.where(is_running, self._next(paths, 1, stays_apart) + emitted, paths)
            history.append(paths)
        return paths.masked_fill(~self.is_final, -inf).logsumexp(1), torch.stack(history, 1)

    def backward(self) -> Tensor:
        """The log-probability of finishing the target from each state, after each step."""
        stays_apart = self.labels == _shifted(self.labels, -2, -1)
        paths = torch.zeros_like(self.emitted[0]).masked_fill(~self.is_final, -inf)
        history = []
        for emitted, is_running in reversed(list(zip(self.emitted, self.running(), strict=True))):
            history.append(paths)
            paths = torch.where(is_running, self._next(paths + emitted, -1, stays_apart), paths)
        return torch.stack(history[::-1])

    def running(self) -> Tensor:
        return torch.arange(len(self.emitted), device=self.steps.device)[:, None, None] < self.steps


def _shifted(x: Tensor, by: int, fill: float) -> Tensor:
    padded = F.pad(x, (max(by, 0), max(-by, 0)), value=fill)
    return padded.narrow(1, max(-by, 0), x.shape[1])


@composite(aten._ctc_loss.default, aten._ctc_loss.Tensor)
def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Lengths,
    target_lengths: Lengths,
    blank: int = 0,
    zero_infinity: bool = False,
) -> Any:
    arguments = log_probs, targets, _listed(input_lengths), _listed(target_lengths), blank
    if not _is_regular(*arguments):
        return NotImplemented
    likelihood, log_alpha = _Lattice(*arguments).forward()
    return -likelihood.masked_fill(likelihood == inf, nan), log_alpha


@composite(aten._ctc_loss_backward.default, aten._ctc_loss_backward.Tensor)
def ctc_loss_backward(
    grad: Tensor,
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Lengths,
    target_lengths: Lengths,
    loss: Tensor,
    log_alpha: Tensor,
    blank: int,
    zero_infinity: bool = False,
) -> Any:
    arguments = log_probs, targets, _listed(input_lengths), _listed(target_lengths), blank
    if not _is_regular(*arguments):
        return NotImplemented
    lattice, loss = _Lattice(*arguments), loss[:, None]
    visits = (log_alpha.transpose(0, 1) + lattice.backward() + loss).exp()
    expected = torch.zeros_like(log_probs).scatter_add(2, lattice.labels.expand_as(visits), visits)
    is_impossible = loss == inf
    result = (log_probs.exp() - expected).masked_fill(~loss.isfinite() | (log_probs == -inf), nan)
    is_used = lattice.running() & ~is_impossible if zero_infinity else lattice.running()
    return torch.where(is_used, result * grad[:, None], 0)
