"""Exchanging tensors with other libraries, without a copy."""

from typing import Any

import torch
from torch.utils import dlpack

from . import _C


def ort_to_dlpack(tensor: torch.Tensor) -> Any:
    """A capsule over the tensor's memory, labelled as the CPU's if it is. Ops on it then run at once."""
    if not isinstance(tensor, torch.Tensor) or tensor.device.type != "ort":
        raise TypeError(
            f"ort_to_dlpack needs a tensor on an ort device, not {getattr(tensor, 'device', tensor)!r}"
        )
    if tensor.is_conj() or tensor.is_neg():
        raise BufferError("Cannot export a tensor with its conjugate or negative bit set: resolve it first.")
    return dlpack.to_dlpack(_C.share(tensor.detach()))


def ort_from_dlpack(capsule: Any) -> torch.Tensor:
    """A tensor over the memory of a capsule, or of an object with `__dlpack__`."""
    tensor = dlpack.from_dlpack(capsule)
    if tensor.device.type not in ("cpu", "ort"):
        raise ValueError(f"ort cannot use memory on {tensor.device}")
    return _C.borrow(tensor)
