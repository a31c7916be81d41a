"""Copying a case's arguments to a device, and walking and printing nested values."""

import copy
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence
from torch.utils._pytree import tree_map

from .case import Case

CPU = torch.device("cpu")
SHOWN_SPECIALS = 6


@dataclass(frozen=True)
class OnHost:
    """An argument that PyTorch wants on cpu whatever the device."""

    value: Any


class Arguments:
    """A private copy of a case's arguments, with their strides, storage offsets and aliasing.

    With `widen`, floating-point tensors and dtypes become double precision. `move` makes the copy of each
    storage, given its number and its elements.
    """

    def __init__(
        self,
        case: Case,
        device: torch.device,
        widen: bool = False,
        move: Callable[[int, Tensor], Tensor] | None = None,
    ) -> None:
        self._move = move or (lambda _, flat: flat.to(device, self._dtype(flat.dtype), copy=True))
        self._device = device
        self._widen = widen
        self._tensors: dict[int, Tensor] = {}
        self._storages: dict[tuple[int, torch.dtype], Tensor] = {}
        self.args, self.kwargs = mapped(self._copy, (case.args, dict(case.kwargs)))

    @property
    def storages(self) -> list[Tensor]:
        """All the memory behind the tensors, flat, including what lies between their elements."""
        return list(self._storages.values())

    def _copy(self, value: Any) -> Any:
        match value:
            case OnHost():
                return copy.deepcopy(value.value)
            case PackedSequence(data, batch_sizes, order, inverse):
                return PackedSequence(self._copy(data), batch_sizes, self._copy(order), self._copy(inverse))
            case Tensor() if value.is_cpu:
                if id(value) not in self._tensors:
                    self._tensors[id(value)] = self._tensor(value).requires_grad_(value.requires_grad)
                return self._tensors[id(value)]
            case torch.nn.Module():
                module = copy.deepcopy(value).to(self._device)
                return module._apply(lambda t: t.to(self._dtype(t.dtype))) if self._widen else module
            case torch.dtype():
                return self._dtype(value)
            case str() | torch.device() if str(value) == "cpu":
                return self._device
        return value

    def _dtype(self, dtype: torch.dtype) -> torch.dtype:
        if self._widen and dtype.is_complex:
            return torch.complex128
        return torch.float64 if self._widen and dtype.is_floating_point else dtype

    def _tensor(self, tensor: Tensor) -> Tensor:
        if tensor.layout != torch.strided:
            return tensor.detach().to(self._device, self._dtype(tensor.dtype), copy=True)
        storage = tensor.untyped_storage()
        key = storage._cdata, tensor.dtype
        if key not in self._storages:
            flat = torch.empty(0, dtype=tensor.dtype).set_(storage)
            self._storages[key] = self._move(len(self._storages), flat)
        view = self._storages[key].as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())
        view = view.conj() if tensor.is_conj() else view
        return (torch._neg_view(view) if tensor.is_neg() else view).detach()


def upload(tensor: Tensor, device: torch.device) -> Tensor:
    return tensor.to(device, copy=True)


def mapped(function: Callable[[Any], Any], value: Any) -> Any:
    """`tree_map` for lists, tuples and dicts, at a fraction of its cost."""
    kind = type(value)
    if kind is dict:
        return {key: mapped(function, item) for key, item in value.items()}
    if kind in (list, tuple) or kind.__module__ == "torch.return_types":
        return kind([mapped(function, item) for item in value])
    if isinstance(value, tuple | dict) and kind is not PackedSequence and kind is not torch.Size:
        return tree_map(function, value)
    return function(value)


def leaves(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Everything inside nested lists, tuples and dicts, each with its path."""
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from leaves(item, f"{path}.{key}" if path else key)
    elif isinstance(value, list | tuple):
        for index, item in enumerate(value):
            yield from leaves(item, f"{path}[{index}]")
    else:
        yield path, value


def tensors(value: Any) -> list[Tensor]:
    return [leaf for _, leaf in leaves(value) if isinstance(leaf, Tensor)]


def is_dense(value: Any) -> bool:
    return isinstance(value, Tensor) and value.layout == torch.strided


def is_inexact(tensor: Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


def stale(tensor: Tensor) -> Tensor:
    """A tensor of the same shape, whose values show if they are read or left in place."""
    return torch.full(tensor.shape, torch.nan if is_inexact(tensor) else 113, dtype=tensor.dtype)


def with_gaps(tensor: Tensor) -> Tensor:
    return torch.stack([stale(tensor), tensor], dim=-1)[..., 1] if is_dense(tensor) else tensor


def describe_call(case: Case) -> str:
    named = [f"{name}={_describe(value)}" for name, value in case.kwargs.items()]
    return f"({', '.join([*map(_describe, case.args), *named])})"


def _describe(value: Any) -> str:
    match value:
        case OnHost():
            return f"{_describe(value.value)} on cpu"
        case Tensor():
            return _describe_tensor(value)
        case torch.nn.Module():
            return f"{type(value).__name__}({value.extra_repr()})"
        case list():
            return f"[{', '.join(map(_describe, value))}]"
        case tuple():
            return f"({', '.join(map(_describe, value))}{',' * (len(value) == 1)})"
        case str() | torch.device() if str(value) == "cpu":
            return "<device>"
    return " ".join(repr(value).split())


def _describe_tensor(tensor: Tensor) -> str:
    notes = []
    if tensor.layout != torch.strided:
        notes.append(str(tensor.layout))
    else:
        if not tensor.is_contiguous():
            notes.append(f"strides={tensor.stride()}")
        if tensor.storage_offset():
            notes.append(f"offset={tensor.storage_offset()}")
        if tensor.is_cpu and 0 < tensor.numel() <= 4:
            notes.append(f"values={tensor.tolist()}")
        elif tensor.is_cpu and (found := _special_elements(tensor)):
            notes.append(found)
    if tensor.requires_grad:
        notes.append("requires_grad")
    text = f"{str(tensor.dtype).removeprefix('torch.')}{list(tensor.shape)}"
    return f"{text}{{{' '.join(notes)}}}" if notes else text


def _special_elements(tensor: Tensor) -> str:
    if not tensor.is_floating_point():
        return ""
    info, size = torch.finfo(tensor.dtype), tensor.abs()
    special = ~(size < info.max) | ((size <= info.tiny) & ((size > 0) | tensor.signbit()))
    places = special.nonzero()[:SHOWN_SPECIALS].tolist()
    return " ".join(f"{place}={tensor[tuple(place)].item():.3g}" for place in places)
