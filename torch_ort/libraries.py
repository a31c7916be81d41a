"""Loads the library that a provider is in: a plugin, or the build of ONNX Runtime that has it."""

import os
from pathlib import Path
from typing import NamedTuple

from . import _C
from .installed import Installed, installed_providers, is_bridged, part_of_a_runtime, short_name

_CPU = "CPUExecutionProvider"


class Named(NamedTuple):
    """A provider as ONNX Runtime or the plugins know it, and the options that a name for it brings."""

    provider: str
    defaults: dict[str, str]


aliases: dict[str, Named] = {}
"""The names under which users have registered the libraries of built-in providers."""


def register(name: str, library: Path, defaults: dict[str, str], symbol: str = "") -> None:
    bridged = is_bridged(library)
    part = part_of_a_runtime(library.resolve()) if bridged else None
    if part is None:
        _C.register_plugin(name, os.fspath(library), defaults, symbol, bridged)
        return
    _use_runtime_of(part)
    known = aliases[name].provider if name in aliases else name
    if known != part.name and known in _C.available_providers():
        raise RuntimeError(f"{name} is already the name of another provider; it cannot also name {library}.")
    aliases.setdefault(name, Named(part.name, defaults))


def find(name: str) -> Named:
    """The provider that `name` stands for, loaded if it is only installed."""
    if name in aliases:
        return aliases[name]
    # Until it is loaded, the runtime may give way to a build that has the provider.
    is_settled = _C.is_runtime_loaded() or "TORCH_ORT_LIBRARY" in os.environ or name == _CPU
    if is_settled and (known := _loaded(name)):
        return known
    wanted, errors = [found for found in installed_providers() if found.is_called(name)], []
    for found in sorted(wanted, key=lambda found: found.runtime != _runtime()):
        try:
            if found.runtime is not None:
                _use_runtime_of(found)
            elif found.name not in _C.available_providers():
                register(found.name, found.library, {})
            return aliases.get(found.name, Named(found.name, {}))
        except RuntimeError as error:
            errors.append(str(error))
    if errors:
        raise RuntimeError(" ".join(errors))
    return _loaded(name) or Named(name, {})


def _loaded(name: str) -> Named | None:
    available = _C.available_providers()
    matches = [name] if name in available else [n for n in available if short_name(n) == short_name(name)]
    return aliases.get(matches[0], Named(matches[0], {})) if matches else None


def _runtime() -> Path:
    return Path(_C.library_path()).resolve()


def _use_runtime_of(part: Installed) -> None:
    if part.runtime != _runtime():
        if _C.is_runtime_loaded() or "TORCH_ORT_LIBRARY" in os.environ:
            raise RuntimeError(
                f"{part.name} is part of the ONNX Runtime in {part.runtime}, but this process uses "
                f"{_runtime()}. Bind the provider before the first use of the ort device, or start the "
                f"program with TORCH_ORT_LIBRARY={part.runtime}."
            )
        _C.set_library_path(str(part.runtime), True)
    if part.name not in _C.available_providers():
        raise RuntimeError(
            f"{part.runtime} has no {part.name}: the wheel of another ONNX Runtime has overwritten that of "
            f"{part.package}. Uninstall both, and install {part.package} alone."
        )
