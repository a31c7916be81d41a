"""Shares out a graph between a provider and ORT's CPU provider, in as few sessions as can be."""

from collections import defaultdict
from collections.abc import Callable, Container

from ..graph import Node, Value, holds
from .draft import Draft, Part

HEAVY = ("Conv", "ConvTranspose", "Gemm", "MatMul", "MultiHeadAttention")
"""The ops that take most of a model's time."""

_TAKE_INDICES = ("Gather", "GatherElements", "ScatterElements")
# Providers that lack int64 hold it as int32, and some pass that through float32.
_EXACT_ANYWHERE = 2**24


def data_of(node: Node) -> list[Value]:
    """Its operands and results, but for integers that are known to be small: shapes, axes and indices."""
    small = {value for value in node.operands[1:] if value.numbers is not None and not value.is_float}
    if node.op in _TAKE_INDICES and holds(
        node.operands[0].shape[node.attrs.get("axis", 0)] < _EXACT_ANYWHERE
    ):
        small.add(node.operands[1])
    return [node.operands[0], *(v for v in node.operands[1:] if v not in small), *node.outputs]


def split(graph: Draft, objection: Callable[[Node, Container[Node | None]], str]) -> None:
    """Sets the graph's `parts`. `objection` is also given the earlier nodes that go to the provider."""
    levels: dict[Node | None, int] = {None: 0}
    on_provider: set[Node | None] = set()
    has_heavy_nodes = not graph.ops.isdisjoint(HEAVY)
    for node in graph.nodes:
        reason = objection(node, on_provider)
        if not reason:
            on_provider.add(node)
        elif node.op in HEAVY or not has_heavy_nodes:
            graph.objection = reason
        level = max(levels[value.node] for value in node.operands)
        levels[node] = level + (level % 2 == bool(reason))  # Even parts are the CPU provider's.
    # What comes of constants alone is folded, and so must be in the session that reads it.
    for node in reversed(graph.nodes):
        (result, *others), level = node.outputs, levels[node]
        if result in graph.constants and not others and not graph.is_output(result):
            first = min(levels[user] for user in graph.users(result))
            levels[node] = first if first % 2 == 0 or node in on_provider else level
    parts: dict[int, list[Node]] = defaultdict(list)
    for node in graph.nodes:
        parts[levels[node]].append(node)
    graph.parts = [Part(parts[level], on_cpu=level % 2 == 0) for level in sorted(parts)]
