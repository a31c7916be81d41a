"""When a tensor counts as equal to cpu's."""

from collections.abc import Callable, Iterable
from enum import IntEnum
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.testing._comparison import default_tolerances

from .case import Tolerance
from .precision import Leeway
from .values import is_inexact

# Two correct algorithms round differently, so one may be a few times further from the truth than the other.
ERROR_RATIO = 4
OVERFLOW_MARGIN = 16
SHOWN_ELEMENTS = 5
NOT_FINITE = "finite on neither side"
NOT_FINITE_ON_CPU = "not finite on cpu"


class Mismatch(str):
    """Says how two results differ."""

    error: float | None
    """The largest `|got - cpu| / max(1, |cpu|)` of a wrong element, if that is a number."""

    def __new__(cls, text: str, error: float | None = None) -> Self:
        self = super().__new__(cls, text)
        self.error = error
        return self


class Zeros(IntEnum):
    """How closely zeros are compared. Each includes those before it."""

    EXACT = 1
    """Where cpu has a zero, so must the device."""
    NEGATIVE = 2
    """A -0 keeps its sign."""
    SAME = 3
    """So does a +0, and no normal number may become zero."""


class Strictness(NamedTuple):
    """How a result that was computed from special values is compared."""

    zeros: Zeros
    other_answers: Callable[[], Iterable[Tensor]]
    """What cpu gives for the same values by other routes. Where it disagrees with itself, each is right."""
    may_overflow: bool
    """Whether a result near the largest number may be infinite, as when a sum is scaled last."""


def value_mismatch(
    actual: Tensor,
    expected: Tensor,
    declared: Tolerance | None,
    reference: Callable[[], Tensor | None] = lambda: None,
    special: Strictness | None = None,
    leeway: Leeway | None = None,
) -> Mismatch | None:
    """Says how two host tensors of one shape and dtype differ, if they do.

    `declared` is None where they must be identical. `reference` computes the result in double precision,
    and is called only when the tolerance is exceeded.
    """
    if same_bits(actual, expected):
        return None
    dtype, tolerance = expected.dtype, Tolerance()
    if is_inexact(expected):
        if declared is not None:
            tolerance = Tolerance(*map(max, default_tolerances(dtype), declared))
            tolerance = leeway.tolerance(tolerance, expected) if leeway else tolerance
        actual, expected = _double(actual), _double(expected)
    close = _close(actual, expected, tolerance)
    zeros = _same_zeros(actual, expected, dtype, special)
    if (close & zeros).all():
        return None

    truth = reference() if declared is not None and (special or is_inexact(expected)) else None
    if truth is not None and truth.shape == expected.shape:
        truth = truth.to(expected.dtype)
        if is_inexact(expected):
            close |= _close(actual, truth, tolerance, ERROR_RATIO * _cpu_error(expected, truth))
        if special:
            close |= _close(actual, truth.to(dtype).to(truth.dtype), tolerance)
            # Which of inf and NaN an overflow on the way leaves depends on the algorithm.
            close |= truth.isfinite() & ~expected.isfinite() & ~actual.isfinite()
            zeros |= _same_zeros(actual, truth, dtype, special)
    else:
        truth = None
    if special and special.may_overflow and dtype.is_floating_point:
        is_huge = expected.abs() > torch.finfo(dtype).max / OVERFLOW_MARGIN
        close |= is_huge & (actual == expected * torch.inf)
    for answer in special.other_answers() if special else ():
        if answer.shape == expected.shape:
            close |= _close(actual, answer.to(expected.dtype), tolerance)
            zeros |= _same_zeros(actual, answer.to(expected.dtype), dtype, special)
    if leeway and declared is not None and (precision := leeway.precision(dtype)):
        close |= leeway.excused(actual, expected, tolerance, precision)
        if is_inexact(expected):  # Small numbers vanish in 16 bits, and the tolerance judges those.
            zeros |= (expected != 0) | leeway.cancels(expected)
    if not close.all():
        allowed = f"rtol {tolerance.rtol:g}, atol {tolerance.atol:g}" if any(tolerance) else "must be exact"
        if not expected.isfinite()[~close].any():
            allowed = NOT_FINITE_ON_CPU if actual.isfinite()[~close].any() else NOT_FINITE
        return _explain(~close, actual, expected, truth, allowed)
    return None if zeros.all() else _explain(~zeros, actual, expected, truth, "zeros must match")


def same_bits(a: Tensor, b: Tensor) -> bool:
    return _bytes(a) == _bytes(b)


def _bytes(tensor: Tensor) -> bytes:
    if tensor.dtype in (torch.bfloat16, torch.complex32):  # NumPy has neither.
        tensor = tensor.view(torch.int16 if tensor.is_floating_point() else torch.int32)
    return tensor.numpy(force=True).tobytes()


def _double(tensor: Tensor) -> Tensor:
    return tensor.to(torch.complex128 if tensor.is_complex() else torch.float64)


def _close(a: Tensor, b: Tensor, tolerance: Tolerance, slack: Tensor | float = 0.0) -> Tensor:
    if not is_inexact(b):
        return a == b
    within = (a - b).abs() <= tolerance.atol + tolerance.rtol * b.abs() + slack
    return (within & b.isfinite()) | (a == b) | (a.isnan() & b.isnan())


def _same_zeros(a: Tensor, b: Tensor, dtype: torch.dtype, special: Strictness | None) -> Tensor:
    if not (special and dtype.is_floating_point):
        return torch.ones_like(a, dtype=torch.bool)
    zero = a == 0
    if special.zeros == Zeros.SAME:
        underflows = b.abs() < torch.finfo(dtype).tiny
        return torch.where(b == 0, zero & (a.signbit() == b.signbit()), ~zero | underflows)
    if special.zeros == Zeros.NEGATIVE:
        zero &= a.signbit() | ~b.signbit()
    return zero | (b != 0)


def _cpu_error(expected: Tensor, truth: Tensor) -> Tensor:
    """For each element, cpu's largest rounding error on elements up to its size, or up to the median size.

    An element's own error will not do: where a sum cancels, cpu may be close by luck. Nor will the largest
    error of all: one huge element would excuse anything in the small ones.
    """
    error = (expected - truth).abs().nan_to_num(0, 0, 0).flatten()
    size, order = truth.abs().nan_to_num(0, 0, 0).flatten().sort()
    running = error[order].cummax(0).values
    median = min((int((size == 0).sum()) + len(size)) // 2, len(size) - 1)
    return torch.empty_like(error).scatter_(0, order, running.clamp_min(running[median])).view(truth.shape)


def _explain(wrong: Tensor, actual: Tensor, expected: Tensor, truth: Tensor | None, allowed: str) -> Mismatch:
    distance = (_double(actual) - _double(expected)).abs()[wrong].nan_to_num(torch.inf, torch.inf)
    lines = [f"{len(distance)} of {wrong.numel()} elements differ, by up to {distance.max():.3g} ({allowed})"]
    worst = distance.argsort(descending=True, stable=True)[:SHOWN_ELEMENTS]
    for index in map(tuple, wrong.nonzero()[worst].tolist()):
        line = f"at {list(index)}: got {actual[index].item()}, cpu {expected[index].item()}"
        lines.append(line if truth is None else f"{line}, in double precision {truth[index].item()}")
    error = (distance / _double(expected).abs()[wrong].clamp_min(1)).max()
    return Mismatch("\n".join(lines), error.item() if error.isfinite() else None)
