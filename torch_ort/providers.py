"""Execution providers, and the device indices that they are bound to."""

import operator
import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple, TypeAlias

import torch

from . import _C, libraries
from .targets import default_options

Device: TypeAlias = torch.device | str | int | None
Options: TypeAlias = Mapping[str, str | int | float | bool | os.PathLike[str]]


class OrtDevice(NamedTuple):
    """The memory that a device's tensors live in."""

    kind: str
    """"cpu", "gpu", "npu" or "fpga"."""
    id: int


def device(device_index: int = 0) -> torch.device:
    """The device `ort:device_index`."""
    return torch.device("ort", _checked(device_index))


def set_device(index: int, provider: str, options: Options | None = None) -> None:
    """Binds `ort:index` to a provider. Tensors made earlier stay valid, and the current device stays.

    An installed plugin is loaded if need be, and "qnn" is as good a name as "QNNExecutionProvider".
    """
    index = _checked(index)
    if not isinstance(provider, str):
        raise TypeError(f"provider must be a name such as 'CPUExecutionProvider', not {provider!r}")
    given = _as_strings(options)
    name, defaults = libraries.find(provider)
    _C.bind(index, acquire(name, defaults | given))


def acquire(name: str, options: dict[str, str]) -> _C.Provider:
    """The pooled instance of a provider that is loaded."""
    library, defaults = _C.plugin_of(name)
    return _C.acquire_provider(name, options, lambda kind: default_options(kind, library, defaults | options))


def register_provider_library(
    name: str, path: str | os.PathLike[str], defaults: Options | str | None = None
) -> None:
    """Loads a plugin provider, for `set_device` to know as `name`.

    `defaults` is either the options that `set_device` starts from, or a symbol that the library must export.
    """
    if not os.path.isfile(path):
        raise FileNotFoundError(f"Cannot register {name}: there is no file {os.fspath(path)}")
    symbol, options = (defaults, {}) if isinstance(defaults, str) else ("", _as_strings(defaults))
    libraries.register(name, Path(path), options, symbol)


_register_provider_lib = register_provider_library


def clear_training_ep_instances() -> None:
    """Empties the pool of provider instances. Bound devices and live tensors keep theirs."""
    _C.clear_provider_pool()


def get_available_providers() -> list[str]:
    """The providers built into ONNX Runtime, then the registered plugins."""
    return list(dict.fromkeys([*_C.available_providers(), *libraries.aliases]))


def get_ort_device(device_index: Device = 0) -> OrtDevice:
    return OrtDevice(*_C.provider_of(index_of(device_index)).memory)


def get_ort_device_provider_info(device_index: Device = 0) -> dict[str, dict[str, str]]:
    """`{provider: options}` for a bound device."""
    provider = _C.provider_of(index_of(device_index))
    return {provider.name: provider.options}


def index_of(device: Device) -> int:
    """The index that `device` names, or the current one if it names none."""
    if isinstance(device, str | torch.device):
        device = torch.device(device)
        if device.type != "ort":
            raise ValueError(f"Expected an ort device, but got: {device}")
        device = device.index
    return _C.current_device() if device is None else _checked(device)


def _checked(index: int) -> int:
    if isinstance(index, bool) or not hasattr(index, "__index__"):
        raise TypeError(f"A device index must be an integer, not {index!r}")
    _C.check_index(index := operator.index(index))
    return index


def _as_strings(options: Options | None) -> dict[str, str]:
    if not isinstance(options, Mapping | None):
        raise TypeError(f"Provider options must be a dictionary, not {options!r}")
    return {str(key): str(int(x) if isinstance(x, bool) else x) for key, x in (options or {}).items()}
