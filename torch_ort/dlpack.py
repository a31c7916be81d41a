"""Exchanging tensors with other libraries, without a copy."""

import enum
import functools
from typing import Any

import torch
from torch.utils import dlpack

from . import _C

_HOST = (dlpack.DLDeviceType.kDLCPU, 0)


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


def serve_protocol() -> None:
    """Makes `__dlpack__` work on the device's tensors. PyTorch's own knows a fixed list of devices."""
    export, locate = torch.Tensor.__dlpack__, torch.Tensor.__dlpack_device__

    @functools.wraps(locate)
    def __dlpack_device__(self: torch.Tensor) -> tuple[enum.IntEnum, int]:
        if not self.is_ort:  # type: ignore[attr-defined]
            return locate(self)
        if _C.provider_of(self.device.index).has_host_memory:
            return _HOST
        return dlpack.DLDeviceType.kDLExtDev, self.device.index

    @functools.wraps(export)
    def __dlpack__(self: torch.Tensor, **options: Any) -> Any:
        # PyTorch's own refuses the last three, each with its reason.
        if not self.is_ort or self.requires_grad or self.is_conj() or self.layout != torch.strided:  # type: ignore[attr-defined]
            return export(self, **options)
        options.pop("stream", None)  # Nothing is left queued, so there is nothing to wait for.
        must_copy, own = options.pop("copy", None), __dlpack_device__(self)
        wanted = options.pop("dl_device", None) or own
        if wanted not in (own, _HOST) or (must_copy is False and (wanted != own or self.is_neg())):
            raise BufferError(
                f"A tensor on {self.device} cannot be given to DLPack's device {wanted} as it is."
            )
        if must_copy or wanted != own or self.is_neg():
            self = self.to("cpu" if wanted == _HOST else self.device, copy=True)
        return export(self if self.is_cpu else _C.share(self), **options)

    torch.Tensor.__dlpack__, torch.Tensor.__dlpack_device__ = __dlpack__, __dlpack_device__  # type: ignore[method-assign]
