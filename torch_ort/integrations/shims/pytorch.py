"""PyTorch itself: the default backend of `torch.compile`, `DataParallel`, and the DLPack protocol."""

import enum
from collections.abc import Sequence
from typing import Any

import torch
from torch.utils.dlpack import DLDeviceType

from ... import _C
from .placement import ort_device_of
from .wrapping import Call, shim

_HOST = (DLDeviceType.kDLCPU, 0)


@shim("torch", "_TorchCompileInductorWrapper.__call__")
def take_graph(inductor: Call, _: object, module: Any, example_inputs: Sequence[Any], **settings: Any) -> Any:
    # There is one default backend for all devices, and it cannot write code for ort.
    from ...dynamo import backend, uses_device

    chosen = backend if uses_device(module, example_inputs) else inductor
    return chosen(module, example_inputs, **settings)


@shim("torch", "nn.DataParallel.__init__")
def leave_module_in_place(
    init: Call, wrapper: Any, /, module: torch.nn.Module, *args: Any, **kwargs: Any
) -> None:
    # It would move any module to ort, and then needs CUDA's functions. With no GPU it only calls the module.
    if torch._utils._get_available_device_type() != "ort" and not ort_device_of(module):
        return init(module, *args, **kwargs)
    torch.nn.Module.__init__(wrapper)
    wrapper.module, wrapper.device_ids = module, []


@shim("torch", "Tensor.__dlpack_device__")
def locate(original: Call, x: torch.Tensor) -> tuple[enum.IntEnum, int]:
    if x.device.type != "ort":
        return original()
    return (
        _HOST if _C.provider_of(x.device.index).has_host_memory else (DLDeviceType.kDLExtDev, x.device.index)
    )


@shim("torch", "Tensor.__dlpack__")
def export(original: Call, x: torch.Tensor, **options: Any) -> Any:
    # PyTorch refuses the last three, each with its reason.
    if x.device.type != "ort" or x.requires_grad or x.is_conj() or x.layout != torch.strided:
        return original(**options)
    own, must_copy = x.__dlpack_device__(), options.get("copy")
    wanted = options.get("dl_device") or own
    needs_copy = wanted != own or x.is_neg()
    if wanted not in (own, _HOST) or (needs_copy and must_copy is False):
        raise BufferError(f"A tensor on {x.device} cannot be given to DLPack's device {wanted} as it is.")
    if must_copy or needs_copy:
        x = x.to("cpu" if wanted == _HOST else x.device, copy=True)
    # Nothing is left queued, so a stream has nothing to wait for.
    shared, version = x if x.is_cpu else _C.share(x), options.get("max_version") or (0, 0)
    return torch._C._to_dlpack_versioned(shared) if version[0] else torch._C._to_dlpack(shared)
