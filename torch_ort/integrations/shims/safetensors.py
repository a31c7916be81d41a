"""safetensors: `device="ort"`. `load_file` and `load_model` go through `safe_open`."""

from typing import Any

from ...providers import index_of
from .placement import names_ort
from .wrapping import Call, shim


@shim("safetensors", "safe_open")
def open_by_index(safe_open: Call, /, *args: Any, **kwargs: Any) -> Any:
    # It refuses the name, but hands an index on to PyTorch, where an index means the accelerator.
    if names_ort(kwargs.get("device")):
        kwargs["device"] = index_of(kwargs["device"])
    elif len(args) == 3 and names_ort(args[2]):
        args = (*args[:2], index_of(args[2]))
    return safe_open(*args, **kwargs)
