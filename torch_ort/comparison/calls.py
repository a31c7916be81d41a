"""A step with its arguments, which can be copied to another device."""

import copy
import dataclasses
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Self

import torch
from torch.optim import Optimizer
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map


@dataclasses.dataclass
class Call:
    step: Callable[..., Any]
    args: Sequence[Any]
    kwargs: Mapping[str, Any]
    modules: Sequence[torch.nn.Module] = ()
    """All that a copy holds."""
    originals: Collection[int] = ()
    """The `id` of all that it is a copy of."""

    def __call__(self) -> Any:
        return self.step(*self.args, **self.kwargs)

    def copy_to(self, device: torch.device) -> Self:
        """All is copied at once, so that an optimizer's copy has the parameters of its model's."""
        copies: dict[int, Any] = {}
        with _CopyingResults():
            step, arguments = copy.deepcopy((self.step, (self.args, self.kwargs)), copies)
        if any(map(torch.nn.parameter.is_lazy, copies.values())):
            raise ValueError(
                "The model has lazy parameters, which each copy would draw anew. Call it once first."
            )
        modules = [x.to(device) for x in copies.values() if isinstance(x, torch.nn.Module)]
        for optimizer in (x for x in copies.values() if isinstance(x, Optimizer)):
            optimizer.load_state_dict(optimizer.state_dict())  # Moves its state to its parameters.
        args, kwargs = tree_map(lambda x: _moved(x, device), arguments, is_leaf=_can_move)
        return type(self)(step, args, kwargs, modules, set(copies))

    def refuse_to_step_originals(self, optimizer: Optimizer, *_: Any) -> None:
        if any(id(p) in self.originals for group in optimizer.param_groups for p in group["params"]):
            raise ValueError(
                "The step's optimizer would train your model, and not its copy. Pass it as an argument."
            )


class _CopyingResults(TorchFunctionMode):
    """`deepcopy` refuses a tensor that autograd has computed, and one in CSR."""

    def __torch_function__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        if func is torch.Tensor.__deepcopy__ and (not args[0].is_leaf or args[0].layout != torch.strided):
            return args[0].detach().clone().requires_grad_(args[0].requires_grad)
        return func(*args, **(kwargs or {}))


def _can_move(x: object) -> bool:
    return callable(getattr(x, "to", None))


def _moved(x: Any, device: torch.device) -> Any:
    if isinstance(x, torch.Tensor) and x.layout == torch.strided:
        x.data = x.data.to(device)  # It stays a leaf, and an optimizer's parameter.
        return x
    return x.to(device) if _can_move(x) else x
