"""Makes weights and sizes constant, for ORT's optimizers and for providers that compile."""

from collections.abc import Collection, Sequence

from ..graph import Node, Sym, Value, hint
from .stages import Stage
from .trace import Trace

_FILTER_BYTES_PER_SESSION = 10 << 20
# Tensors that cross between sessions are reordered on both sides.
_FILTER_BYTES_PER_CROSSING_BYTE = 8
_FOLDED = frozenset({"BatchNormalization", "Relu", "Clip", "MaxPool", "AveragePool"})


def freeze(trace: Trace, slots: Collection[int]) -> set[Value]:
    """The inputs that are read from `slots`, now with fixed shapes and offsets."""
    constants = {value for value, source in trace.inputs.items() if source.slot in slots}
    for value in constants:
        for number in (*value.shape, trace.inputs[value].offset):
            int(number)
    return constants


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


def epilogues(nodes: Sequence[Node], constants: Collection[Value]) -> set[Node]:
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


def split_by_filters(stage: Stage, constants: Collection[Value]) -> list[Stage]:
    """Cuts a convolutional network into sessions with few constant filters each, where little crosses.

    While ORT folds and reorders a session's filters it holds three more copies of them.
    """
    last_read = {value: position for position, node in enumerate(stage.nodes) for value in node.operands}
    parts: list[list[Node]] = [[]]
    crossing: set[Value] = set()
    size = 0
    for position, node in enumerate(stage.nodes):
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
    return [Stage(nodes, stage.on_cpu) for nodes in parts]


def _nbytes(value: Value) -> int:
    return int(hint(value.numel)) * value.dtype.itemsize
