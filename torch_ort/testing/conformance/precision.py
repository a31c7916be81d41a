"""What is right on hardware that computes float32 in 16 bits."""

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from .case import Accuracy, Case, Tolerance
from .values import CPU, Arguments, OnHost, is_dense, is_inexact, leaves

# torch_ort computes the 16-bit dtypes in float32, so the hardware's precision is theirs too.
NARROWED = (torch.float32, torch.complex64, torch.float16, torch.bfloat16)
TRIALS = 16
# A result is rounded several times on its way, and a long sum may be kept in 16 bits.
ROUNDINGS = 4
# A term within this factor of the largest number may overflow.
HEADROOM = 16
_LARGEST_IN_BOTH = 65280.0


def narrowed(tensor: Tensor, precision: torch.dtype) -> Tensor:
    """The nearest numbers that the hardware holds. The extremes of the tensor's dtype become its extremes."""
    if tensor.dtype not in NARROWED:
        return tensor.clone()
    if tensor.is_complex():
        return torch.view_as_complex(narrowed(torch.view_as_real(tensor), precision))
    own, info = torch.finfo(tensor.dtype), torch.finfo(precision)
    limit = info.max if tensor.dtype in (torch.float32, precision) else _LARGEST_IN_BOTH
    size = tensor.float().abs()
    least = torch.where(size < own.tiny, info.tiny * info.eps, info.tiny)
    held = torch.where((size > 0) & (size <= own.tiny), size.maximum(least), size.clamp_max(limit))
    rounded = held.copysign(tensor.float()).to(precision).to(tensor.dtype)
    return torch.where(tensor.isfinite(), rounded, tensor)


def jittered(tensor: Tensor, precision: torch.dtype, trial: int) -> Tensor:
    """Each number moved by up to `ROUNDINGS` times eps. Equal numbers move alike, so that ties remain."""
    if tensor.dtype not in NARROWED:
        return tensor.clone()
    if tensor.is_complex():
        return torch.view_as_complex(jittered(torch.view_as_real(tensor), precision, trial))
    bits = tensor.to(precision).view(torch.int16).long() & 0x7FFF
    eps = max(torch.finfo(precision).eps, torch.finfo(tensor.dtype).eps)
    return (tensor * (1 + ROUNDINGS * eps * _noise(trial)[bits])).to(tensor.dtype)


@functools.cache
def _noise(trial: int) -> Tensor:
    """Trials come in opposite pairs, so that a step is found on whichever side it lies."""
    generator = torch.Generator().manual_seed(trial // 2)
    return (2 * torch.rand(0x8000, generator=generator, dtype=torch.float32) - 1) * (-1) ** trial


def with_values(case: Case, change: Callable[[Tensor], Tensor]) -> Case:
    """The case with `change` applied to the memory of its tensors, and to the weights of its modules."""
    copy = Arguments(case, CPU, move=lambda _, flat: change(flat))

    def chosen(old: Any, new: Any) -> Any:
        if isinstance(new, torch.nn.Module):
            return new._apply(change)
        return old if isinstance(old, OnHost) else new

    kwargs = {name: chosen(old, copy.kwargs[name]) for name, old in case.kwargs.items()}
    return replace(case, args=tuple(map(chosen, case.args, copy.args)), kwargs=kwargs)


def operands_of(case: Case) -> list[Tensor]:
    found = [leaf for _, leaf in leaves((case.args, case.kwargs))]
    weights = [p for module in found if isinstance(module, torch.nn.Module) for p in module.parameters()]
    return [tensor.detach() for tensor in (*found, *weights) if is_dense(tensor) and tensor.is_cpu]


@dataclass
class Leeway:
    """How far one result may be off, by the options that the user gave."""

    accuracy: Accuracy
    operands: Sequence[Tensor]
    trials: Callable[[], Iterable[Tensor]]
    """The result from `jittered` operands. Their spread shows the size of its terms, and any step nearby."""

    def precision(self, dtype: torch.dtype) -> torch.dtype | None:
        """In which a result of `dtype` was computed, if in 16 bits."""
        is_narrowed = dtype in NARROWED or not (dtype.is_floating_point or dtype.is_complex)
        return self.accuracy.dtype if is_narrowed else None

    def tolerance(self, usual: Tolerance, expected: Tensor) -> Tolerance:
        if precision := self.precision(expected.dtype):
            eps = torch.finfo(precision).eps
            # Formulas hold constants such as the 1 of 1 + erf(x), whose rounding no trial shows.
            usual = Tolerance(*map(max, usual, (ROUNDINGS * eps, eps * min(self._largest_operand, 1.0))))
        rtol, atol = self.accuracy.rtol, self.accuracy.atol
        return Tolerance(usual.rtol if rtol is None else rtol, usual.atol if atol is None else atol)

    def excused(
        self, actual: Tensor, expected: Tensor, tolerance: Tolerance, precision: torch.dtype
    ) -> Tensor:
        """Where rounding or overflow in 16 bits explains the difference."""
        trials = [trial.to(expected.dtype) for trial in self.trials() if trial.shape == expected.shape]
        if not is_inexact(expected):
            return torch.stack([actual == trial for trial in (expected, *trials)]).any(0)
        info, spread = torch.finfo(precision), self.spread(expected, trials)
        allowed = tolerance.atol + tolerance.rtol * expected.abs() + spread
        excused = ((actual - expected).abs() <= allowed) & expected.isfinite()
        huge = info.max / HEADROOM
        if not expected.is_complex():
            excused |= (expected.abs() > huge) & (actual == expected * torch.inf)
        # Which of inf and NaN an overflow on the way leaves depends on the algorithm.
        may_overflow = spread / (2 * ROUNDINGS * info.eps) > huge
        if self._largest_operand > huge:
            may_overflow |= ~expected.isfinite()
        return excused | (may_overflow & ~actual.isfinite())

    def cancels(self, expected: Tensor) -> Tensor:
        """Where a result depends on how its operands are rounded, and so need not be an exact zero."""
        trials = [trial.to(expected.dtype) for trial in self.trials() if trial.shape == expected.shape]
        return self.spread(expected, trials) > 0

    @staticmethod
    def spread(expected: Tensor, trials: Sequence[Tensor]) -> Tensor:
        return torch.stack([(t - expected).abs().nan_to_num(0, 0, 0) for t in (expected, *trials)]).amax(0)

    @functools.cached_property
    def _largest_operand(self) -> float:
        sizes = [t.to(torch.complex128).abs().nan_to_num(0, 0, 0) for t in self.operands if t.numel()]
        return max((size.max().item() for size in sizes), default=1.0)
