"""The target of a provider that nothing is known of, and the base of all others."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar

import torch

from .. import _C
from ..graph import EditableGraph, Node, Primitive, Value
from ..graph.symbols import fix
from ..passes.batch_norms import fold_batch_norms
from ..passes.draft import Draft, Part, Pass, Sizes
from ..passes.fences import fence_casts
from .dtypes import computes_exactly

# Runs a node once, with the kernel that would have run it each time.
FOLDING = ("ConstantFolding",)


class Target:
    """What the compiler knows of one provider instance. A subclass serves the `providers` that it names."""

    providers: ClassVar[tuple[str, ...]] = ()
    """How ORT's names for them begin."""
    options: ClassVar[Mapping[str, str]] = {}
    """Given to the provider unless the user has set them."""
    ignores_options: ClassVar[bool] = False
    gains_by_constants: ClassVar[bool] = True
    """Whether weights that have stopped changing are worth building into its sessions."""
    optimizers: ClassVar[Sequence[str]] = FOLDING
    """Those of ORT's that may run on constant weights. tests/test_optimizers.py has the evidence for each."""
    kernel_domain: ClassVar[str] = ""
    """The domain in which its sessions find the kernels of csrc/kernels, if they can run them."""
    may_need_fixed_sizes: ClassVar[bool] = True
    """Whether the provider may claim a node, and then find that it needs its sizes."""
    is_thread_safe: ClassVar[bool] = False
    """Whether several threads may create and run its sessions at once. If not, they take turns."""
    model_passes: ClassVar[Sequence[Callable[[EditableGraph], None]]] = ()
    """For the ONNX models that users train. They may only `take_over`, and a value may have no shape."""

    def __init__(self, provider: _C.Provider) -> None:
        """It keeps no reference to `provider`, which owns it."""
        self.is_addressable = provider.has_host_memory
        """Whether a pointer into its memory may be offset."""
        self._exact: dict[torch.dtype, bool] = {}

    def trusts(self, provider: _C.Provider, dtype: torch.dtype) -> bool:
        """Whether the provider may compute on `dtype`."""
        if dtype not in self._exact:
            self._exact[dtype] = computes_exactly(provider, dtype)
        return self._exact[dtype]

    def take(self, graph: Draft, primitive: Primitive) -> Value | Sequence[Value] | None:
        """The results of `primitive` from a kernel of the provider's; None to have it expanded."""
        return None

    def passes(self) -> list[Pass]:
        """What follows once the graph is legal ONNX. They must leave its `parts`."""
        return [fix_sizes, fold_batch_norms, fence_casts, self.split_by_dtype]

    def split_by_dtype(self, graph: Draft) -> None:
        """Keeps nodes on dtypes that are not trusted away from the provider, in as few sessions as can be."""
        level: dict[Value, int] = {}
        parts: dict[int, list[Node]] = defaultdict(list)
        for node in graph.nodes:
            # Shapes and axes are int64 too, but they come from the host and are small.
            data = [v for i, v in enumerate(node.operands) if i == 0 or v.numbers is None] + node.outputs
            on_cpu = not all(self.trusts(graph.provider, v.dtype) for v in data)
            part = max((level.get(v, 0) for v in node.operands), default=0)
            part += part % 2 == on_cpu  # Even parts are the CPU provider's.
            parts[part].append(node)
            level.update(dict.fromkeys(node.outputs, part))
        graph.parts = [Part(parts[part], on_cpu=part % 2 == 0) for part in sorted(parts)]


def fix_sizes(graph: Draft) -> None:
    """Fixes the sizes that compiling providers need in advance: those of filters, or failing that all."""
    for node in graph.nodes:
        if graph.sizes is Sizes.FIXED:
            for value in (*node.operands, *node.outputs):
                fix(*value.shape, *(value.numbers or () if value.rank else ()))
        elif node.op in ("Conv", "ConvTranspose"):
            fix(node.operands[0].shape[1], *node.operands[1].shape)


def _class_for(kind: str, base: type[Target] = Target) -> type[Target]:
    """The last defined of the subclasses that serve `kind`."""
    for target in reversed(base.__subclasses__()):
        if kind.startswith((found := _class_for(kind, target)).providers):
            return found
    return base


def default_options(kind: str) -> dict[str, str]:
    return dict(_class_for(kind).options)


def target_of(provider: _C.Provider) -> Target:
    if provider.target is None:
        provider.target = _class_for(provider.kind)(provider)
        provider.is_thread_safe = provider.target.is_thread_safe
    return provider.target
