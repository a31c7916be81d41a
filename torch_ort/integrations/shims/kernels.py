"""kernels: a model on ort keeps its own layers. transformers asks at each `train()` and `eval()`."""

from typing import Any

import torch

from .placement import names_ort
from .wrapping import Call, shim


@shim("kernels", "kernelize")
def find_no_kernels(kernelize: Call, /, *args: Any, **kwargs: Any) -> Any:
    # It raises for a name that is not on its list. For a `torch.device` it looks, and falls back.
    if names_ort(kwargs.get("device")):
        kwargs["device"] = torch.device(kwargs["device"])
    return kernelize(*args, **kwargs)
