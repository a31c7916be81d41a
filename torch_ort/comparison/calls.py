"""A step with its arguments, which can be copied to another device."""

import copy
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import torch
from torch.utils._pytree import tree_map


@dataclasses.dataclass
class Call:
    step: Callable[..., Any]
    args: Sequence[Any]
    kwargs: Mapping[str, Any]
    modules: Sequence[torch.nn.Module] = ()
    """All that a copy holds."""

    def __call__(self) -> Any:
        return self.step(*self.args, **self.kwargs)

    def copy_to(self, device: torch.device) -> Self:
        """All is copied at once, so that an optimizer's copy has the parameters of its model's."""
        copies: dict[int, Any] = {}
        step, arguments = copy.deepcopy((self.step, (self.args, self.kwargs)), copies)
        modules = [x.to(device) for x in copies.values() if isinstance(x, torch.nn.Module)]
        for optimizer in (x for x in copies.values() if isinstance(x, torch.optim.Optimizer)):
            optimizer.load_state_dict(optimizer.state_dict())  # Moves its state to its parameters.
        args, kwargs = tree_map(lambda x: _moved(x, device), arguments)
        return type(self)(step, args, kwargs, modules)


def _moved(x: Any, device: torch.device) -> Any:
    if isinstance(x, torch.Tensor):
        x.data = x.data.to(device)  # It stays a leaf, and an optimizer's parameter.
        return x
    return x.to(device) if callable(getattr(x, "to", None)) else x
