"""Prepares convolutions with constant filters for ORT's blocked layout, and keeps it to what is right."""

from collections.abc import Container, Sequence

import torch

from ...graph import Node, Value
from ...graph.builder import prune
from ...graph.shapes import same
from ...passes.draft import Draft, Part
from ...passes.fences import fence
from ...passes.simplify import simplify

CHANNELS_LAST, CHANNELS_FIRST = [0, 2, 3, 1], [0, 3, 1, 2]

# The channels that the layout keeps together: a vector of floats.
BLOCK = 16 if torch.cpu.get_capabilities().get("avx512_f") else 8
# The readers of a convolution that ORT folds into it, and those that it may also give the layout.
_FOLDED = frozenset({"BatchNormalization", "Relu", "Clip"})
_BLOCKABLE = _FOLDED | {"Add", "Concat"}

_FILTER_BYTES_PER_SESSION = 10 << 20
# A tensor that crosses between sessions is reordered on both sides. Whatever the batch, a second one costs
# little beside a convolution whose filters are this large.
_FILTER_BYTES_FOR_TWO_CROSSINGS = 4 << 20


def keep_channels_first(graph: Draft) -> None:
    """Moves the nodes that can join a convolution ahead of its Transpose, which the next one then undoes."""
    if not graph.constants.inputs:
        return
    for node in graph.each("Relu", "Clip", "Add"):
        (y,) = node.outputs
        if y.rank == 4 and all(
            v is not None and (not v.rank or _is_channels_last(v, y)) for v in node.inputs
        ):
            inner = graph.g.op(node.op, *[value.source("Transpose") for value in node.operands])
            graph.replace_node(node, inner.permute(CHANNELS_LAST))
    simplify(graph)


def _is_channels_last(value: Value, like: Value) -> bool:
    node = value.made_by("Transpose")
    return node is not None and node.attrs["perm"] == CHANNELS_LAST and same(value.shape, like.shape)


def hide_derived_filters(graph: Draft) -> None:
    """Keeps ORT from making constants of filters whose values we have not seen. Grouping must follow."""
    foldable: set[Value] = set()
    for node in graph.nodes if graph.constants.inputs else ():
        if node.op == "Conv" and (weight := node.operands[1]) in foldable and weight not in graph.constants:
            graph.replace_operand(node, weight, graph.g.alias(weight))
        elif all(v in foldable or v in graph.constants for v in node.operands):
            foldable.update(node.outputs)


def filter_nodes(nodes: Sequence[Node], constants: Container[Value]) -> list[Node]:
    """The nodes that make constant filters and biases. ORT runs them once."""
    weights = [v for node in nodes if node.op == "Conv" for v in node.operands[1:] if v in constants]
    return prune(nodes, weights)


def epilogues(graph: Draft) -> set[Node]:
    """The nodes that ORT folds into a convolution with constant weights, or keeps in its blocked layout."""
    blocked: set[Value] = set()
    found = set()
    for node in graph.nodes if graph.constants.inputs else ():
        operands = node.operands
        if (
            (node.op == "Conv" and operands[1] in graph.constants)
            or (node.op == "Add" and blocked.issuperset(operands))
            or (node.op in _FOLDED and operands[0] in blocked)
        ):
            blocked.update(node.outputs)
            found.add(node)
    return found


def fence_convolutions(graph: Draft) -> None:
    """Limits what ORT does with the results of convolutions to what is known to be right."""
    if not graph.constants.inputs:
        return
    blocked: set[Value] = set()

    def would_change(node: Node, value: Value) -> bool:
        if value not in blocked or node.domain or node.op == "Transpose":
            return False
        if node.op == "Conv":
            # A last block is filled by filters of zeros, which make NaN of an infinity. Only a depthwise
            # convolution keeps that away from the real channels.
            weight = node.operands[1]
            return weight in graph.constants and bool((weight.shape[1] != 1) & (value.shape[1] % BLOCK != 0))
        return node.op not in _BLOCKABLE or (node.op == "Add" and not same(*(v.shape for v in node.operands)))

    for node in graph.nodes:
        if node.op == "Conv" or (node.op in _BLOCKABLE and not blocked.isdisjoint(node.operands)):
            blocked.update(node.outputs)
    fence(graph, would_change)


def split_by_filters(graph: Draft) -> None:
    """Cuts a convolutional network into sessions with few constant filters each, where little crosses.

    While ORT folds and reorders a session's filters it holds three more copies of them.
    """
    if graph.constants.inputs:
        graph.parts = [Part(piece) for part in graph.parts for piece in _pieces(part.nodes, graph.constants)]


def _pieces(nodes: Sequence[Node], constants: Container[Value]) -> list[list[Node]]:
    shared = filter_nodes(nodes, constants)
    apart = set(shared)
    nodes = [node for node in nodes if node not in apart]
    last_read = {value: position for position, node in enumerate(nodes) for value in node.operands}
    pieces: list[list[Node]] = [[]]
    crossing: set[Value] = set()
    size = 0
    for position, node in enumerate(nodes):
        if node.op == "Conv" and (weight := node.operands[1]) in constants:
            own = int(weight.numel) * weight.dtype.itemsize
            is_cheap = len(crossing) <= (1 if own < _FILTER_BYTES_FOR_TWO_CROSSINGS else 2)
            if size and size + own > _FILTER_BYTES_PER_SESSION and is_cheap:
                pieces.append([])
                size = 0
            size += own
        pieces[-1].append(node)
        crossing = {v for v in (*crossing, *node.outputs) if last_read.get(v, 0) > position}
    return [[*prune(shared, [v for node in piece for v in node.operands]), *piece] for piece in pieces]
