"""A graph that Dynamo has captured. It runs as the eager code would, until a tape can take its place."""

import enum
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import GraphModule
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from .. import _C
from .effects import only_computes
from .gradients import Differentiable, needs_gradient, suits_tapes
from .tapes import Shelf, Taped, record


class Stage(enum.Enum):
    """Of calls with one description that have no tape."""

    SEEN = enum.auto()
    SUITS_TAPES = enum.auto()
    UNFIT = enum.auto()

    def __len__(self) -> int:
        return 0


class Region:
    def __init__(self, module: GraphModule, example_inputs: Sequence[Any]) -> None:
        self._module, self._only_computes = module, only_computes(module)
        self._calls: Shelf[Stage | Taped | Differentiable] = Shelf()
        # A tensor subclass, such as a quantized weight, stands for the tensors in it. Dynamo guards the rest.
        self._wrappers = {
            i: _getter_of(x.__tensor_flatten__()[0])
            for i, x in enumerate(example_inputs)
            if is_traceable_wrapper_subclass(x) and not needs_gradient(x)
        }
        self._constants = [
            operator.attrgetter(n.target)(module) for n in module.graph.find_nodes(op="get_attr")
        ]

    def call(self, *arguments: Any) -> Sequence[Any]:
        inputs = [*arguments, *self._constants]
        for i, inner_tensors in self._wrappers.items():
            inputs[i] = None
            inputs += inner_tensors(arguments[i])
        key = _C.describe_inputs(inputs) if self._only_computes else None
        known = Stage.UNFIT if key is None else self._calls.get(key)
        if type(known) is Taped:
            return known(inputs)
        # A checkpoint's hooks must see the same tensors saved when it runs the forward pass again.
        if key is None or known is Stage.UNFIT or (torch.is_grad_enabled() and _has_hooks_on_saved_tensors()):
            return self._module.forward(*arguments)
        if type(known) is Differentiable:
            return known(inputs)
        outputs, learnt = self._learn(known, arguments, inputs)
        self._calls.put(key, Stage.UNFIT if learnt is None else learnt)
        return outputs

    def _learn(
        self, known: object, arguments: Sequence[Any], inputs: list[Any]
    ) -> tuple[Sequence[Any], Stage | Taped | Differentiable | None]:
        forward = self._module.forward
        if known is None:
            return forward(*arguments), Stage.SEEN
        if known is Stage.SUITS_TAPES:
            return Differentiable.learn(forward, arguments, inputs)
        trainable = [x for x in inputs if needs_gradient(x)]

        def state() -> tuple[object, ...]:
            return [x.grad_fn for x in trainable], [x._version for x in trainable], _C.describe_inputs(inputs)

        before = state()
        outputs, taped = record(lambda: forward(*arguments), inputs)
        after = state()
        if not any(isinstance(y, torch.Tensor) and y.requires_grad for y in outputs):
            return outputs, taped if before[0] == after[0] else None
        return outputs, Stage.SUITS_TAPES if before == after and suits_tapes(inputs, outputs) else None


def _getter_of(names: Sequence[str]) -> Callable[[Any], Sequence[Any]]:
    return operator.attrgetter(*names) if len(names) > 1 else lambda x: [getattr(x, name) for name in names]


def _has_hooks_on_saved_tensors() -> bool:
    return torch._C._autograd._top_saved_tensors_default_hooks(True) is not None
