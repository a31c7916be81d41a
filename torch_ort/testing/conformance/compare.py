"""When a tensor counts as equal to cpu's."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.testing._comparison import default_tolerances

from .case import Tolerance

# Two correct algorithms round differently, so one may be a few times further from the truth than the other.
ERROR_RATIO = 4
SHOWN_ELEMENTS = 5


def value_mismatch(
    actual: Tensor,
    expected: Tensor,
    declared: Tolerance | None,
    reference: Callable[[], Tensor | None] = lambda: None,
) -> str | None:
    """Says how two host tensors of one shape and dtype differ, if they do.

    `declared` is None where they must be identical. `reference` computes the result in double precision,
    and is called only when the tolerance is exceeded.
    """
    tolerance, truth = Tolerance(), None
    if expected.is_floating_point() or expected.is_complex():
        if declared is not None:
            tolerance = Tolerance(*map(max, default_tolerances(expected.dtype), declared))
        actual, expected = _double(actual), _double(expected)
        right = _close(actual, expected, tolerance)
        if not right.all() and declared is not None:
            truth = reference()
        if truth is not None and truth.shape == expected.shape:
            truth = truth.to(expected.dtype)
            right |= _close(actual, truth, tolerance, ERROR_RATIO * _cpu_error(expected, truth))
        else:
            truth = None
    else:
        right = actual == expected
    return None if right.all() else _explain(~right, actual, expected, truth, tolerance)


def _double(tensor: Tensor) -> Tensor:
    return tensor.to(torch.complex128 if tensor.is_complex() else torch.float64)


def _close(a: Tensor, b: Tensor, tolerance: Tolerance, slack: Tensor | float = 0.0) -> Tensor:
    within = (a - b).abs() <= tolerance.atol + tolerance.rtol * b.abs() + slack
    return (within & b.isfinite()) | (a == b) | (a.isnan() & b.isnan())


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


def _explain(
    wrong: Tensor, actual: Tensor, expected: Tensor, truth: Tensor | None, tolerance: Tolerance
) -> str:
    distance = (_double(actual) - _double(expected)).abs()[wrong].nan_to_num(torch.inf, torch.inf)
    allowed = f"rtol {tolerance.rtol:g}, atol {tolerance.atol:g}" if any(tolerance) else "must be exact"
    lines = [f"{len(distance)} of {wrong.numel()} elements differ, by up to {distance.max():.3g} ({allowed})"]
    worst = distance.argsort(descending=True, stable=True)[:SHOWN_ELEMENTS]
    for index in map(tuple, wrong.nonzero()[worst].tolist()):
        line = f"at {list(index)}: got {actual[index].item()}, cpu {expected[index].item()}"
        lines.append(line if truth is None else f"{line}, in double precision {truth[index].item()}")
    return "\n".join(lines)
