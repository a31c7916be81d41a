"""Lets a model that was written for the CPU run on the device."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

_WRITERS = {"__setitem__", "__iadd__", "__isub__", "__imul__", "__itruediv__", "__iand__", "__ior__"}


def move_module(module: nn.Module, device: torch.device | str) -> None:
    """`module.to(device)`, and the same for the tensors that it keeps on the device as plain attributes."""
    module.to(device)
    for part in module.modules():
        held = vars(part)
        held.update({k: v.to(device) for k, v in held.items() if isinstance(v, Tensor) and not v.is_cpu})


class MoveHostTensors(TorchFunctionMode):
    """Retries an op that refuses a mix of CPU and device tensors, with all of them on the device.

    A model that trains on "cpu" has every right to make a mask with no `device`, and a loss to close over its
    class weights.
    """

    was_needed = False

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        try:
            return func(*args, **kwargs)
        except RuntimeError:
            devices = {x.device for x in tree_leaves((args, kwargs)) if isinstance(x, Tensor)}
            if len(devices) != 2 or torch.device("cpu") not in devices:
                raise
        name = getattr(func, "__name__", "")
        writes = name in _WRITERS or (name.endswith("_") and not name.endswith("__"))
        # What an op writes to must stay where it is.
        written = kwargs.get("out", args[0] if writes else None)
        device = (
            written.device if isinstance(written, Tensor) else next(d for d in devices if d.type != "cpu")
        )
        self.was_needed = True
        args, kwargs = tree_map_only(Tensor, lambda x: x.to(device), (args, kwargs))
        return func(*args, **kwargs)
