"""Lets a new file take effect with no list to update."""

import importlib
import pkgutil
import sys


def import_all(package: str) -> None:
    """Imports each module in `package` and in its folders."""
    for module in pkgutil.iter_modules(sys.modules[package].__path__, f"{package}."):
        importlib.import_module(module.name)
        if module.ispkg:
            import_all(module.name)
