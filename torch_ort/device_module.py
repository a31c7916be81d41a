"""`torch.ort`, after the conventions of `torch.cuda`."""

from typing import Any

import torch

from . import _C
from .providers import Device, index_of

# Without this, activation checkpointing does not restore the device's random state.
_initialized = True


def is_available() -> bool:
    return True


def is_initialized() -> bool:
    return True


def _is_in_bad_fork() -> bool:
    return _C.is_bad_fork()


def device_count() -> int:
    """The highest bound index plus one."""
    return _C.device_count()


def current_device() -> int:
    return _C.current_device()


def set_device(device: Device) -> None:
    """Selects the current device. To bind an index to a provider, use `torch_ort.set_device`."""
    if not isinstance(device, int) or device >= 0:
        _C.provider_of(index := index_of(device))
        _C.exchange_device(index)


class device:
    """A context in which another device is the current one."""

    def __init__(self, device: Device) -> None:
        self.idx = -1 if isinstance(device, int) and device < 0 else index_of(device)
        self.prev_idx = -1

    def __enter__(self) -> None:
        self.prev_idx = current_device()
        set_device(self.idx)

    def __exit__(self, *exception: Any) -> None:
        _C.exchange_device(self.prev_idx)


def synchronize(device: Device = None) -> None:
    """Runs every op that is queued on the device."""
    _C.provider_of(index := index_of(device))
    _C.flush(index, "synchronize")


def manual_seed(seed: int) -> None:
    _C.default_generator(current_device()).manual_seed(int(seed))


def manual_seed_all(seed: int) -> None:
    for index in range(_C.MAX_DEVICES):
        _C.default_generator(index).manual_seed(int(seed))


def get_rng_state(device: Device = "ort") -> torch.Tensor:
    return _C.default_generator(index_of(device)).get_state()


def set_rng_state(new_state: torch.Tensor, device: Device = "ort") -> None:
    _C.default_generator(index_of(device)).set_state(new_state)


def get_amp_supported_dtype() -> list[torch.dtype]:
    return [torch.float16, torch.bfloat16]
