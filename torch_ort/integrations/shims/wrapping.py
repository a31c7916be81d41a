"""Puts a shim around a library's function, whether that library is imported earlier or later."""

import sys
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any, NamedTuple

import wrapt

Call = Callable[..., Any]


class Shim(NamedTuple):
    module: str
    name: str
    function: Call


SHIMS: list[Shim] = []


def shim(module: str, *names: str) -> Callable[[Call], Call]:
    """Declares a shim. It gets the original, then a method's `self`, then the caller's arguments."""

    def declare(function: Call) -> Call:
        SHIMS.extend(Shim(module, name, function) for name in names)
        return function

    return declare


def install() -> None:
    for each in SHIMS:
        wrapt.register_post_import_hook(partial(_wrap, each), each.module)


def _wrap(shim: Shim, module: ModuleType) -> None:
    try:
        owner, name, original = wrapt.resolve_path(module, shim.name)
    except AttributeError:  # Another version of the library.
        return

    def around(call: Call, instance: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return shim.function(call, *([] if owner is module else [instance]), *args, **kwargs)

    wrapper = wrapt.FunctionWrapper(original, around)
    setattr(owner, name, wrapper)
    if owner is module:
        _rebind(original, wrapper)


def _rebind(original: object, wrapper: object) -> None:
    """Reaches the modules that have already run `from library import name`."""
    for module in sys.modules.copy().values():
        if issubclass(type(module), ModuleType):
            names = object.__getattribute__(module, "__dict__")  # `vars` would load a lazy module.
            names.update({name: wrapper for name, value in names.copy().items() if value is original})
