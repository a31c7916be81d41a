"""Makes weights and sizes constant, for ORT's optimizers and for providers that compile."""

from collections.abc import Callable, Container, Mapping, Sequence

import numpy as np

from ..graph import Node, Sym, Value, hint
from ..graph.builder import prune
from .stages import Stage
from .trace import Trace

Frozen = Mapping[int, Callable[[], bytes | memoryview]]
"""For each slot whose storage is to be a constant, a function that gives its bytes."""

_FILTER_BYTES_PER_SESSION = 10 << 20
# Tensors that cross between sessions are reordered on both sides.
_FILTER_BYTES_PER_CROSSING_BYTE = 8
_FOLDED = frozenset({"BatchNormalization", "Relu", "Clip"})


class Constants:
    """The values that are fixed when a session is made: frozen inputs, numbers, and these rearranged."""

    def __init__(self, trace: Trace, frozen: Frozen) -> None:
        self.inputs = {value for value, source in trace.inputs.items() if source.slot in frozen}
        self._trace, self._frozen = trace, frozen
        self._added: set[Value] = set()
        for value in self.inputs:
            for number in (*value.shape, trace.inputs[value].offset):
                int(number)

    def add(self, value: Value) -> None:
        """Counts a value that ORT will fold, whose elements are not asked for."""
        self._added.add(value)

    def __contains__(self, value: object) -> bool:
        from ..graph.proto import is_constant

        if not self.inputs or not isinstance(value, Value):
            return False
        if value in self.inputs or value in self._added or is_constant(value):
            return True
        node = value.node
        return node is not None and _is_move(node) and all(v in self for v in node.operands)

    def __getitem__(self, value: Value) -> np.ndarray:
        from ..graph.proto import ELEMENT_TYPES, helper, initializer

        dtype, shape = (
            helper.tensor_dtype_to_np_dtype(ELEMENT_TYPES[value.dtype]),
            list(map(hint, value.shape)),
        )
        if value in self.inputs:
            slot, offset = self._trace.inputs[value]
            data = np.frombuffer(
                self._frozen[slot](), dtype, hint(value.numel), hint(offset) * dtype.itemsize
            )
            return data.reshape(shape)
        if value.numbers is not None:
            return np.frombuffer(initializer(value).raw_data, dtype).reshape(shape)
        assert value.node is not None
        source = self[value.node.operands[0]]
        if value.node.op == "Transpose":
            return source.transpose(value.node.attrs["perm"])
        if value.node.op == "Expand":
            return np.broadcast_to(source, shape)
        with np.errstate(all="ignore"):
            return source.reshape(shape).astype(dtype, copy=False)


def _is_move(node: Node) -> bool:
    return node.op in ("Transpose", "Reshape", "Expand") or (node.op == "Cast" and node.outputs[0].is_float)


def fix_sizes(nodes: Sequence[Node], everywhere: bool) -> None:
    """Fixes the sizes that compiling providers need in advance: those of filters, or failing that all."""
    for node in nodes:
        if everywhere:
            values = (*node.operands, *node.outputs)
            sizes = [n for v in values for n in (*v.shape, *(v.numbers or () if v.rank else ()))]
        elif node.op in ("Conv", "ConvTranspose"):
            sizes = [node.operands[0].shape[1], *node.operands[1].shape]
        else:
            continue
        for size in sizes:
            if isinstance(size, Sym):
                size.pin()


def filter_nodes(nodes: Sequence[Node], constants: Container[Value]) -> list[Node]:
    """The nodes that make constant filters and biases. ORT runs them once."""
    weights = [v for node in nodes if node.op == "Conv" for v in node.operands[1:] if v in constants]
    return prune(nodes, weights)


def epilogues(nodes: Sequence[Node], constants: Container[Value]) -> set[Node]:
    """The nodes that ORT folds into a convolution with constant weights, or keeps in its blocked layout."""
    blocked: set[Value] = set()
    found = set()
    for node in nodes:
        operands = node.operands
        if (
            (node.op == "Conv" and operands[1] in constants)
            or (node.op == "Add" and blocked.issuperset(operands))
            or (node.op in _FOLDED and operands[0] in blocked)
        ):
            blocked.update(node.outputs)
            found.add(node)
    return found


def split_by_filters(stage: Stage, constants: Container[Value]) -> list[Stage]:
    """Cuts a convolutional network into sessions with few constant filters each, where little crosses.

    While ORT folds and reorders a session's filters it holds three more copies of them.
    """
    shared = filter_nodes(stage.nodes, constants)
    apart = set(shared)
    nodes = [node for node in stage.nodes if node not in apart]
    last_read = {value: position for position, node in enumerate(nodes) for value in node.operands}
    parts: list[list[Node]] = [[]]
    crossing: set[Value] = set()
    size = 0
    for position, node in enumerate(nodes):
        if node.op == "Conv" and node.operands[1] in constants:
            own = _nbytes(node.operands[1])
            is_cheap = (
                len(crossing) == 1 or sum(map(_nbytes, crossing)) * _FILTER_BYTES_PER_CROSSING_BYTE < own
            )
            if size and size + own > _FILTER_BYTES_PER_SESSION and is_cheap:
                parts.append([])
                size = 0
            size += own
        parts[-1].append(node)
        crossing = {v for v in (*crossing, *node.outputs) if last_read.get(v, 0) > position}
    return [
        Stage([*prune(shared, [v for node in part for v in node.operands]), *part], stage.on_cpu)
        for part in parts
    ]


def _nbytes(value: Value) -> int:
    return int(hint(value.numel)) * value.dtype.itemsize
