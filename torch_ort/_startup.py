"""Loads the extension and makes `ort` a device of PyTorch."""

import atexit
import functools
import os
import sys
import warnings
from pathlib import Path

import torch

from . import cgroups, installed, versions


def _extension_folder() -> Path:
    versions.refuse_if_too_old()
    package = Path(__file__).parent
    built = sorted({file.parent.name for file in package.glob("_for_torch_*/_C.*")})
    if not built:
        raise ImportError("torch_ort's extension has not been built: run `pip install .` or `make run`.")
    if versions.EXTENSION_FOLDER not in built:
        releases = ", ".join(name.removeprefix("_for_torch_").replace("_", ".") for name in built)
        raise ImportError(
            f"torch_ort was built for torch {releases}, but torch {torch.__version__} is installed. Install "
            "such a torch, or build for this one: pip install --force-reinstall --no-deps --no-cache-dir, "
            "with torch_ort's folder or git URL."
        )
    return package / versions.EXTENSION_FOLDER


def _check_for_another_device() -> None:
    if (name := torch._C._get_privateuse1_backend_name()) not in ("privateuseone", "ort"):
        raise ImportError(f"PyTorch has room for one out-of-tree device, and {name!r} has taken it.")


_check_for_another_device()
sys.modules[__package__].__path__.insert(0, str(_extension_folder()))
from . import _C  # noqa: E402

_NAMED = os.environ.get("TORCH_ORT_LIBRARY")
_C.set_library_path(_NAMED or installed.default_runtime(), bool(_NAMED))
_C.set_limits(cgroups.memory_limit(), cgroups.processor_limit())


def register_device() -> None:
    from . import device_module, recovery

    torch.utils.rename_privateuse1_backend("ort")
    torch._register_device_module("ort", device_module)
    for name in ("amp", "memory", "nvtx", "random", "streams"):
        sys.modules[f"torch.ort.{name}"] = getattr(device_module, name)
    torch.utils.generate_methods_for_privateuse1_backend(for_storage=True)
    recovery.install_hooks()
    for gpu in (torch.cuda, torch.xpu):
        gpu._lazy_call(functools.partial(_warn_of_backward, gpu.__name__.removeprefix("torch.")))
    atexit.register(_C.wait_for_autograd)


def _warn_of_backward(gpu: str) -> None:
    """Runs when a program first uses that kind of GPU, or at the import if it already has."""
    warnings.warn(
        f"A backward pass on {gpu} will fail an internal assertion in this process: PyTorch differentiates "
        f"on one accelerator, and importing torch_ort made that ort. Inference on {gpu} works. To train "
        "there, import torch_ort only in the processes that use ort.",
        stacklevel=1,
    )
