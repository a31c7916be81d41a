"""Memory statistics and the cap. A tensor counts from when it is made, though its op may not have run."""

import functools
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


def memory_stats_as_nested_dict(device: Device = None) -> dict[str, Any]:
    nested: dict[str, Any] = {}
    for key, value in memory_stats(device).items():
        *path, last = key.split(".")
        functools.reduce(lambda inner, name: inner.setdefault(name, {}), path, nested)[last] = value
    return nested


def memory_summary(device: Device = None, abbreviated: bool = False) -> str:
    """A table of `memory_stats`. With one pool, there is nothing to abbreviate."""
    stats, columns = memory_stats(device), ("current", "peak", "allocated", "freed")
    rows: list[tuple[str, ...]] = [("", "Current", "Peak", "Total made", "Total freed")]
    for name, key in (("Allocated memory", "allocated_bytes"), ("Reserved memory", "reserved_bytes")):
        sizes = [f"{stats[f'{key}.all.{column}'] / 2**20:.2f} MiB" for column in columns]
        rows.append((name, *sizes) if key == "allocated_bytes" else (name, *sizes[:2]))
    rows.append(("Allocations", *(str(stats[f"allocation.all.{column}"]) for column in columns)))
    lines = [f"{name:<18}" + "".join(f"{cell:>16}" for cell in cells) for name, *cells in rows]
    title = f"Memory summary of ort:{index_of(device)}, which has refused {stats['num_ooms']} allocations"
    return "\n".join([title, *lines, ""])


def ipc_collect() -> None:
    """No tensor of the device is shared between processes, so there is nothing to collect."""


device_memory_used = memory_cached = memory_reserved
max_memory_cached = max_memory_reserved
reset_max_memory_allocated = reset_max_memory_cached = reset_peak_memory_stats
