"""Memory statistics and the cap. A tensor counts from when it is made, though its op may not have run."""

from typing import Any

import torch

from .. import _C
from ..providers import Device, index_of


def empty_cache() -> None:
    """Runs what is queued, and gives back the memory that no tensor uses."""
    torch.accelerator.empty_cache()


def memory_stats(device: Device = None) -> dict[str, Any]:
    """The keys of `torch.cuda.memory_stats`. There is one pool, "all"."""
    return torch.accelerator.memory_stats(index_of(device))


def memory_allocated(device: Device = None) -> int:
    return torch.accelerator.memory_allocated(index_of(device))


def max_memory_allocated(device: Device = None) -> int:
    return torch.accelerator.max_memory_allocated(index_of(device))


def memory_reserved(device: Device = None) -> int:
    return torch.accelerator.memory_reserved(index_of(device))


def max_memory_reserved(device: Device = None) -> int:
    return torch.accelerator.max_memory_reserved(index_of(device))


def reset_peak_memory_stats(device: Device = None) -> None:
    torch.accelerator.reset_peak_memory_stats(index_of(device))


def reset_accumulated_memory_stats(device: Device = None) -> None:
    torch.accelerator.reset_accumulated_memory_stats(index_of(device))


def mem_get_info(device: Device = None) -> tuple[int, int]:
    """The bytes that the device's tensors may still take, and the bytes that the machine has."""
    return torch.accelerator.get_memory_info(index_of(device))


def set_per_process_memory_fraction(fraction: float, device: Device = None) -> None:
    """Caps the device's tensors at a share of the machine's memory. More raises `torch.OutOfMemoryError`."""
    _C.set_memory_fraction(index_of(device), fraction)


def get_per_process_memory_fraction(device: Device = None) -> float:
    return _C.memory_fraction(index_of(device))
