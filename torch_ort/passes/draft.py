"""What a pass is given."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, Protocol, TypeAlias

from .. import _C
from ..graph import EditableGraph, Int, Node, Primitive, Value
from ..lower import Graph
from ..lower.storage import Input
from .constants import Constants, Frozen


class Part(NamedTuple):
    """The nodes of one session."""

    nodes: list[Node]
    on_cpu: bool = False
    """Runs on ORT's CPU provider, whatever the device's own."""


class Growth(NamedTuple):
    """How a storage comes of another with more rows, in room that the other has (csrc/execute/growing.h)."""

    room: Value
    old_rows: Int
    new_rows: Int


class Sizes(enum.IntEnum):
    """What a graph may assume of its sizes (csrc/execute/plan.h)."""

    SYMBOLIC = 0
    """Any that a rewrite gains by fixing."""
    VARYING = 1
    """Only what it must: such guards have kept refusing runs."""
    FIXED = 2
    """All of them: the provider refuses symbols, or gains by that."""


class Taker(Protocol):
    def __call__(self, graph: Draft, primitive: Primitive) -> Value | Sequence[Value] | None:
        """The results of `primitive` from the target's own kernel, if it has one."""


class Draft(EditableGraph):
    """A graph on its way to a plan."""

    g: Graph
    provider: _C.Provider
    """The one that it is to run on. Only a target's passes may ask."""

    def __init__(
        self,
        g: Graph,
        outputs: Iterable[Value],
        inputs: dict[Value, Input] | None = None,
        whole_writes: Mapping[int, int] | None = None,
    ) -> None:
        super().__init__(g, outputs)
        self.inputs = {} if inputs is None else inputs
        self.whole_writes = whole_writes or {}
        """By the position of an output, the slot whose whole storage it becomes, whatever its shape."""
        self.frozen: Frozen = {}
        """The storages that may become constants."""
        self.sizes = Sizes.SYMBOLIC
        self.may_guess = False
        """Whether it may take scalars to stay as they are, or equal. Not once such guesses have failed."""
        self.has_checks = False
        self.allows_tf32_products = self.allows_tf32_convolutions = False
        """Whether PyTorch's settings for CUDA did at each of its calls."""
        self.take: Taker = lambda graph, primitive: None
        self.has_kernel: Callable[[Node], bool] | None = None
        """Whether the provider has one for a node, if its target `computes_halves` and so asks."""
        # What passes decide:
        self.objection = ""
        """Why nodes are kept away from the provider, if any are."""
        self.constants = Constants(self.inputs, {})
        self.parts: list[Part] = []
        self.never_nan: set[Node] = set()
        """The nodes whose operands are known to be finite."""
        self.frees_early = False
        """Whether ORT is kept from holding dead temporaries for later use."""
        self.in_place: set[Value] = set()
        """The outputs that are computed in the memory that they replace."""
        self.grown: dict[int, Growth] = {}
        """By the position of an output."""
        self.codes: dict[Value, Sequence[Int]] = {}
        """Inputs that may be given with four bits for each element, and their shapes with eight."""

    @property
    def has_fixed_sizes(self) -> bool:
        return self.sizes is Sizes.FIXED

    def add_check(self, failed: Value) -> None:
        """A run in which this flag is set is dropped, and its ops run one by one."""
        self.add_output(failed)
        self.has_checks = True

    def results_of(self, primitive: Primitive) -> list[Value]:
        """The values that a primitive in the graph has there, even if edits have changed its operands."""
        users = self.users(primitive.operands[0])
        return next(node.outputs for node in users if node.primitive is primitive)

    def input_like(self, value: Value, unknown_dim: int) -> Value:
        """Another input from where `value` is, for a storage that may be held in another form."""
        shape = list(value.shape)
        shape[unknown_dim] = self.g.symbols.unknown(shape[unknown_dim])
        other = self.g.value(value.dtype, shape)
        self.inputs[other] = self.inputs[value]
        return other


Pass: TypeAlias = Callable[[Draft], None]
"""The name of the function is that of the pass."""
