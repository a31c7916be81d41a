"""Loads the extension and makes `ort` a device of PyTorch."""

import atexit
import importlib
import importlib.util
import os
from pathlib import Path

import torch

from . import cgroups


def _check_torch() -> None:
    try:
        built_with = importlib.import_module("._built_with", __package__).TORCH
    except ModuleNotFoundError:
        raise ImportError(
            "torch_ort's extension has not been built: run `pip install .` or `make run`."
        ) from None
    if torch.__version__.split(".")[:2] != built_with.split("."):
        raise ImportError(
            f"torch_ort was built for torch {built_with}, but torch {torch.__version__} is installed. "
            "Build it again with `pip install --no-build-isolation`."
        )
    if (name := torch._C._get_privateuse1_backend_name()) not in ("privateuseone", "ort"):
        raise ImportError(f"PyTorch has room for one out-of-tree device, and {name!r} has taken it.")


def _library_path() -> str:
    if path := os.environ.get("TORCH_ORT_LIBRARY"):
        return path
    spec = importlib.util.find_spec("onnxruntime")
    found = Path(spec.origin).parent.glob("capi/libonnxruntime.so*") if spec and spec.origin else []
    return str(max(found, default="libonnxruntime.so"))


_check_torch()
from . import _C  # noqa: E402

_C.set_library_path(_library_path())
_C.set_limits(cgroups.memory_limit(), cgroups.processor_limit())


def register_device() -> None:
    from . import device_module, recovery

    torch.utils.rename_privateuse1_backend("ort")
    torch._register_device_module("ort", device_module)
    torch.utils.generate_methods_for_privateuse1_backend(for_storage=True)
    recovery.install_hooks()
    atexit.register(_C.wait_for_autograd)
