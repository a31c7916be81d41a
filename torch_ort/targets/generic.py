"""The target of a provider that nothing is known of, and the base of all others."""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping, Sequence
from typing import ClassVar, TypeVar

import torch

from .. import _C
from ..graph import EditableGraph, Node, Primitive, Value
from ..passes.batch_norms import fold_batch_norms
from ..passes.draft import Draft, Pass
from ..passes.fences import fence_casts
from ..passes.sizes import fix_sizes
from ..passes.split import data_of, split
from ..primitives.sums import Sum
from . import probes
from .cpu import kernels
from .review import Review

_Fact = TypeVar("_Fact")

# Runs a node once, with the kernel that would have run it each time.
FOLDING = ("ConstantFolding",)
# All the layers of a model share the graphs of a lone op. csrc/execute/repeats.cpp has room for a few more.
_FIXED_GRAPHS_OF_OP, _FIXED_GRAPHS_OF_SEQUENCE = 56, 8
_SMALL_CONSTANTS = 1 << 20


class Target:
    """What the compiler knows of one provider instance. A subclass serves the `providers` that it names."""

    providers: ClassVar[tuple[str, ...]] = ()
    """How ORT's names for them begin."""
    options: ClassVar[Mapping[str, str]] = {}
    """Given to the provider unless the user has set them."""
    ignores_options: ClassVar[bool] = False
    gains_by_constants: ClassVar[bool] = True
    """Whether weights that have stopped changing are worth building into its sessions."""
    gains_by_fixed_sizes: ClassVar[bool] = False
    """Whether a sequence is worth a graph for its present sizes alone, though symbols would do."""
    optimizers: ClassVar[Sequence[str]] = FOLDING
    """Those of ORT's that may run on constant weights. tests/test_optimizers.py has the evidence for each."""
    kernel_domain: ClassVar[str] = ""
    """The domain in which its sessions find the kernels of csrc/kernels, if they can run them."""
    left_to_our_kernels: ClassVar[tuple[type[Primitive], ...]] = ()
    """Primitives that it cannot run well or rightly. They run on ORT's CPU provider."""
    computes_halves: ClassVar[bool] = False
    """Whether a node keeps its 16-bit floats, or any other dtype, wherever the provider takes it so."""
    may_need_fixed_sizes: ClassVar[bool] = True
    """Whether the provider may claim a node, and then find that it needs its sizes."""
    may_fail_to_compile: ClassVar[bool] = False
    """Whether it claims some nodes that it cannot compile at all. They then run on ORT's CPU provider."""
    may_use_openmp: ClassVar[bool] = True
    """If not, PyTorch's OpenMP threads may be held asleep while it runs."""
    is_thread_safe: ClassVar[bool] = False
    """Whether several threads may create and run its sessions at once. If not, they take turns."""
    shares_allocators: ClassVar[bool] = True
    """Whether its sessions may take their temporaries from the allocator that tensors come from."""
    model_passes: ClassVar[Sequence[Callable[[EditableGraph], None]]] = ()
    """For the ONNX models that users train. They may only `take_over`, and a value may have no shape."""

    def __init__(self, provider: _C.Provider) -> None:
        """It keeps no reference to `provider`, which owns it."""
        self.is_addressable = provider.has_host_memory
        """Whether a pointer into its memory may be offset."""
        self.review = Review(provider.name)
        self._facts: dict[object, object] = {}

    @classmethod
    def serves(cls, kind: str, options: Mapping[str, str]) -> bool:
        return kind.startswith(cls.providers)

    @classmethod
    def default_options(cls, library: str, given: Mapping[str, str]) -> Mapping[str, str]:
        """`options`, for a target whose own depend on the path of its plugin, or on those `given`."""
        return cls.options

    def options_for(self, graph: Draft, nodes: Sequence[Node]) -> Mapping[str, str]:
        """The defaults that differ for the session of these `nodes`."""
        return {}

    def domain_of_kernels_in(self, nodes: Sequence[Node]) -> str:
        return kernels.DOMAIN if any(node.domain == kernels.DOMAIN for node in nodes) else ""

    def once(self, key: object, probe: Callable[[], _Fact]) -> _Fact:
        if key not in self._facts:
            self._facts[key] = probe()
        return self._facts[key]  # type: ignore[return-value]

    def trusts(self, provider: _C.Provider, dtype: torch.dtype) -> bool:
        """Whether the provider may compute on `dtype`."""
        return self.once(dtype, lambda: probes.computes_exactly(provider, dtype))

    def has_kernel(self, provider: _C.Provider, node: Node) -> bool:
        """Whether the provider takes such a node, in these dtypes."""
        dtypes = tuple(None if v is None else v.dtype for v in (*node.inputs, *node.outputs))
        return self.once((node.op, dtypes), lambda: probes.takes(provider, node))

    def needs_fixed_sizes(self, provider: _C.Provider) -> bool:
        return self.may_need_fixed_sizes and self.once("fixed", lambda: probes.needs_fixed_sizes(provider))

    def most_fixed_graphs(self, provider: _C.Provider, op_count: int) -> int:
        """How many of the first graphs for a sequence of ops are built for their present sizes alone."""
        if self.needs_fixed_sizes(provider):
            return _FIXED_GRAPHS_OF_OP if op_count == 1 else _FIXED_GRAPHS_OF_SEQUENCE
        return int(self.gains_by_fixed_sizes and op_count > 1)

    def has_room_for(self, provider: _C.Provider, constant_bytes: int) -> bool:
        """Kernels read a weight in the provider's memory where it lies. A constant would be a second copy."""
        if self.is_addressable or constant_bytes <= _SMALL_CONSTANTS:
            return True
        return self.once("compiles", lambda: probes.compiles(provider))

    def take(self, graph: Draft, primitive: Primitive) -> Value | Sequence[Value] | None:
        """The results of `primitive` from a kernel of the provider's; None to have it expanded."""
        if isinstance(primitive, self.left_to_our_kernels):
            return kernels.take(graph, primitive)
        if isinstance(primitive, Sum) and primitive.x.dtype == torch.float32:
            if self.trusts(graph.provider, torch.float64):
                return None
            plain = primitive.x.reduce("ReduceSum", primitive.axes).node
            return primitive.in_stages() if plain and self.has_kernel(graph.provider, plain) else None
        return None

    def first_passes(self) -> list[Pass]:
        """What follows the patterns, while primitives are whole and 16-bit floats are not yet widened."""
        return []

    def passes(self) -> list[Pass]:
        """What follows once the graph is legal ONNX. They must leave its `parts`."""
        return [fix_sizes, fold_batch_norms, fence_casts, self.split_by_dtype]

    def objection(self, graph: Draft, node: Node, on_provider: Container[Node | None]) -> str:
        """Why `node` is kept away from the provider, given the earlier ones that are not; or nothing."""
        for value in data_of(node):
            if not self.trusts(graph.provider, value.dtype):
                return f"it is not known to compute {value.dtype} exactly"
        return ""

    def split_by_dtype(self, graph: Draft) -> None:
        """Gives ORT's CPU provider the nodes that there is an `objection` to, and our kernels."""
        has_varied = self.needs_fixed_sizes(graph.provider) and not graph.has_fixed_sizes

        def objection(node: Node, on_provider: Container[Node | None]) -> str:
            if has_varied:
                return "it needs fixed sizes, and these ops have had too many. Pad the inputs to a few sizes"
            if node.domain == kernels.DOMAIN:
                return "it has no good kernel for them"
            return self.objection(graph, node, on_provider)

        split(graph, objection)


def _class_for(kind: str, options: Mapping[str, str], base: type[Target] = Target) -> type[Target]:
    """The last defined of the subclasses that serve `kind`."""
    for target in reversed(base.__subclasses__()):
        if (found := _class_for(kind, options, target)).serves(kind, options):
            return found
    return base


def default_options(kind: str, library: str = "", given: Mapping[str, str] | None = None) -> dict[str, str]:
    return dict(_class_for(kind, given or {}).default_options(library, given or {}))


def target_of(provider: _C.Provider) -> Target:
    if provider.target is None:
        provider.target = _class_for(provider.kind, provider.options)(provider)
        provider.is_thread_safe = provider.target.is_thread_safe
        provider.shares_allocators = provider.target.shares_allocators
    return provider.target
