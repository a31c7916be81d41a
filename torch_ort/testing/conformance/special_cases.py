"""The suite that puts NaN, infinities, -0 and extreme values into an OpInfo's samples."""

import random
from collections.abc import Callable, Iterator
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import cache
from math import inf, nan
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from .case import Case, Special
from .op_cases import forward
from .values import CPU, Arguments, OnHost, is_dense, is_inexact, tensors

# By pattern of an op's name, the position of an argument for which `cpu` defines no special value.
KEPT_ARGUMENTS = {
    "searchsorted": 0,  # Must be sorted.
    "bucketize": 1,
    "bincount": 0,  # Gives the size of the result.
    "nn.functional.one_hot": 0,
    "special.*_polynomial_*": 1,  # Gives the length of a loop.
    "linalg.eig": 0,  # LAPACK corrupts memory.
    "linalg.eigvals": 0,
}
# These keep an integer dividend too, as the least integer over -1 kills `cpu`'s process.
_DIVISIONS = ("div", "lcm")


def _lerp(start: Tensor, end: Tensor, weight: Tensor | float) -> Tensor:
    near_start, span = torch.as_tensor(weight).abs() < 0.5, end - start
    return torch.where(near_start, start + span * weight, end + span * (weight - 1))


_UNFUSED: dict[str, Callable[..., Tensor]] = {
    "add": lambda a, b, alpha=1: a + b * alpha,
    "sub": lambda a, b, alpha=1: a - b * alpha,
    "rsub": lambda a, b, alpha=1: b - a * alpha,
    "addcmul": lambda x, a, b, value=1: x + a * value * b,
    "lerp": _lerp,
}


def special(op: Any, sample: Any, label: str) -> Iterator[Case]:
    """NaN, infinities and extremes each have a case, as the first would hide the others in any sum."""
    kind = Special.ELEMENTWISE if _is_elementwise(op.name, type(op).__name__) else Special.MIXING
    for case in forward(op, sample, label):
        case = replace(case, special=kind, unfused=_UNFUSED.get(op.name))
        if not (data := _data(op, case)):
            return
        for name in ("NaN", "infinities", "extremes") if is_inexact(data[0]) else ("extremes",):
            changed = _private(case, f"{label}, {name}")
            _scatter(name, _data(op, changed), kind)
            yield changed
        operands = tensors((case.args, case.kwargs))
        if _is_ufunc(type(op).__name__) and len(data) == len(operands) <= 2 and all(t.dim() for t in data):
            yield _every_pair(case, f"{label}, every pair")


def _is_ufunc(info: str) -> bool:
    return info in ("UnaryUfuncInfo", "BinaryUfuncInfo")


@cache
def _is_elementwise(name: str, info: str) -> bool:
    packet: Any = getattr(torch.ops.aten, name.rpartition(".")[2], None)
    overloads = packet.overloads() if hasattr(packet, "overloads") else []
    tagged = any(torch.Tag.pointwise in getattr(packet, overload).tags for overload in overloads)
    return _is_ufunc(info) or (tagged and name not in ("max", "min"))


def _data(op: Any, case: Case) -> list[Tensor]:
    """The tensors that hold values, as opposed to indices, sizes and masks."""
    kept = [position for pattern, position in KEPT_ARGUMENTS.items() if fnmatchcase(op.name, pattern)]
    if op.name in _DIVISIONS and not any(map(is_inexact, tensors(case.args))):
        kept.append(0)
    args = [None if position in kept else arg for position, arg in enumerate(case.args)]
    found = [t for t in tensors((args, case.kwargs)) if is_dense(t) and t.numel() and t.dtype != torch.bool]
    if inexact := [t for t in found if is_inexact(t)]:
        return inexact
    if case.special == Special.ELEMENTWISE:
        return found
    first = {id(t) for t in tensors(args[:1])}
    return [t for t in found if id(t) in first or t.dtype != torch.int64]


def _private(case: Case, label: str) -> Case:
    copy = Arguments(case, CPU)
    args = (old if isinstance(old, OnHost) else new for old, new in zip(case.args, copy.args, strict=True))
    return replace(case, label=label, args=tuple(args), kwargs=copy.kwargs)


def _values(name: str, dtype: torch.dtype) -> list[float]:
    if not (dtype.is_floating_point or dtype.is_complex):
        return [torch.iinfo(dtype).min, torch.iinfo(dtype).max]
    info = torch.finfo(dtype)
    subnormal = info.tiny * info.eps
    return {
        "NaN": [nan, -0.0],
        "infinities": [inf, -inf, -0.0],
        "extremes": [info.max, info.min, info.tiny, -info.tiny, subnormal, -subnormal],
    }[name]


def _scatter(name: str, data: list[Tensor], kind: Special) -> None:
    """Writes to one of the tensors, and to about half of the others."""
    chosen = random.choice(data)
    for tensor in data:
        if tensor is not chosen and random.random() < 0.5:
            continue
        values = _values(name, tensor.dtype)
        if name == "extremes" and kind == Special.MIXING and is_inexact(tensor):
            # Whether a sum of two huge numbers and a third overflows depends on its order.
            values = [random.choice(values[:2])] * (tensor is chosen) + values[2:]
        count = min(len(values), (tensor.numel() + 1) // 2)
        places = random.sample(range(tensor.numel()), count)
        for place, value in zip(places, random.sample(values, count), strict=True):
            tensor.detach()[np.unravel_index(place, tensor.shape)] = value


def _every_pair(case: Case, label: str) -> Case:
    """Each special value, and a few plain ones, against each."""
    columns = [_column(tensor.dtype) for tensor in tensors((case.args, case.kwargs))]
    grids = (t.contiguous() for t in torch.broadcast_tensors(columns[0], *(c[:, None] for c in columns[1:])))
    args, kwargs = tree_map_only(Tensor, lambda _: next(grids), (case.args, case.kwargs))
    return replace(case, label=label, args=args, kwargs=kwargs)


def _column(dtype: torch.dtype) -> Tensor:
    values = [*_values("extremes", dtype), 0, 1, 2, 3, *[-1, -2, -3] * dtype.is_signed]
    if dtype.is_floating_point or dtype.is_complex:
        values += [nan, *_values("infinities", dtype), 0.5, -0.5]
    return torch.tensor(values, dtype=dtype)
