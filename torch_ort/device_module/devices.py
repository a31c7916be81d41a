"""The current device, and what each device is."""

from typing import Any, NamedTuple

import torch

from .. import _C
from ..providers import Device, index_of


class DeviceProperties(NamedTuple):
    name: str
    """The provider that the device is bound to."""
    options: dict[str, str]
    total_memory: int
    """The host's, in bytes: ONNX Runtime does not say how much a provider has of its own."""

    @property
    def major(self) -> int:
        """CUDA's compute capability, which scripts ask before they use a feature of newer GPUs."""
        return 0

    @property
    def minor(self) -> int:
        return 0

    @property
    def multi_processor_count(self) -> int:
        return _C.thread_count()


def is_available() -> bool:
    return True


def init() -> None:
    """Loads ONNX Runtime now, and not at the first op."""
    _C.provider_of(current_device())


def is_initialized() -> bool:
    return not _C.is_bad_fork()


def device_count() -> int:
    """The highest bound index plus one."""
    return _C.device_count()


def current_device() -> int:
    return _C.current_device()


def set_device(device: Device) -> None:
    """Selects the current device. To bind an index to a provider, use `torch_ort.set_device`."""
    if not isinstance(device, int) or device >= 0:
        _C.exchange_device(bound_index(device))


class device:
    """A context in which another device is the current one. A negative index changes nothing."""

    def __init__(self, device: Device) -> None:
        self.idx = -1 if isinstance(device, int) and device < 0 else index_of(device)
        self.prev_idx = -1

    def __enter__(self) -> None:
        self.prev_idx = current_device()
        set_device(self.idx)

    def __exit__(self, *exception: Any) -> None:
        _C.exchange_device(self.prev_idx)


class device_of(device):
    """A context in which the device of a tensor or storage is the current one, if it is an ort device."""

    def __init__(self, obj: torch.Tensor | torch.UntypedStorage) -> None:
        super().__init__(obj.device if obj.device.type == "ort" else -1)


def synchronize(device: Device = None) -> None:
    """Runs every op that is queued on the device."""
    _C.flush(bound_index(device), "synchronize")


def get_device_name(device: Device = None) -> str:
    return get_device_properties(device).name


def get_device_properties(device: Device = None) -> DeviceProperties:
    provider = _C.provider_of(index := index_of(device))
    return DeviceProperties(provider.name, provider.options, torch.accelerator.get_memory_info(index)[1])


def get_device_capability(device: Device = None) -> tuple[int, int]:
    properties = get_device_properties(device)
    return properties.major, properties.minor


def can_device_access_peer(device: Device, peer_device: Device) -> bool:
    """A copy between two devices always goes through the host."""
    return False


def is_tf32_supported() -> bool:
    return False


def get_amp_supported_dtype() -> list[torch.dtype]:
    return [torch.float16, torch.bfloat16]


def is_bf16_supported(including_emulation: bool = True) -> bool:
    """Where a provider lacks bfloat16 kernels, as the CPU provider does, ops round float32 results."""
    return including_emulation


def bound_index(device: Device) -> int:
    """The index that `device` names. Raises if it has no provider."""
    _C.provider_of(index := index_of(device))
    return index
