"""A PyTorch device backed by ONNX Runtime: `model.to(torch_ort.device())`."""

import importlib
from types import ModuleType

from . import _startup  # isort: skip (it loads the extension, which the rest needs)
from . import integrations, ops, patterns, testing
from ._C import runtime_version
from .capture import CapturedGraph, capture
from .comparison import Comparison, compare
from .custom_ops import define_op
from .dlpack import ort_from_dlpack, ort_to_dlpack
from .explanation import Explanation, explain
from .modes import immediate, strict
from .providers import (
    OrtDevice,
    _register_provider_lib,
    clear_training_ep_instances,
    device,
    get_available_providers,
    get_ort_device,
    get_ort_device_provider_info,
    register_provider_library,
    set_device,
)
from .statistics import Stats, reset_stats, stats

__version__ = "0.1.0"
__all__ = [
    "CapturedGraph",
    "Comparison",
    "Explanation",
    "OrtDevice",
    "Stats",
    "_register_provider_lib",
    "capture",
    "clear_training_ep_instances",
    "compare",
    "define_op",
    "device",
    "explain",
    "get_available_providers",
    "get_ort_device",
    "get_ort_device_provider_info",
    "immediate",
    "integrations",
    "ops",
    "ort_from_dlpack",
    "ort_to_dlpack",
    "patterns",
    "register_provider_library",
    "reset_stats",
    "runtime_version",
    "set_device",
    "stats",
    "strict",
    "testing",
]

_startup.register_device()


def __getattr__(name: str) -> ModuleType:
    if name == "training":  # It imports onnx, which is slow.
        return importlib.import_module(".training", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
