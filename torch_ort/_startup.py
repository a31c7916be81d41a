"""Loads the extension and makes `ort` a device of PyTorch."""

import atexit
import importlib
import importlib.util
import os
from pathlib import Path
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook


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


def _before_step(*_: Any) -> None:
    # An error that is waiting in the queue must be raised before it can reach the weights.
    for index in _bound_devices():
        if _C.may_fail(index):
            _C.flush(index, "before an optimizer step")


def _after_step(*_: Any) -> None:
    for index in _bound_devices():
        _C.flush(index, "optimizer step")


def _bound_devices() -> range:
    # Under torch.compile the step is only being traced.
    return range(0 if torch.compiler.is_compiling() or _C.is_bad_fork() else _C.device_count())


def register_device() -> None:
    from . import device_module

    torch.utils.rename_privateuse1_backend("ort")
    torch._register_device_module("ort", device_module)
    torch.utils.generate_methods_for_privateuse1_backend(for_storage=True)
    register_optimizer_step_pre_hook(_before_step)
    register_optimizer_step_post_hook(_after_step)
    atexit.register(_C.wait_for_autograd)
