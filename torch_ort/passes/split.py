"""Shares out a graph between a provider and ORT's CPU provider, in as few sessions as can be."""

from collections import defaultdict
from collections.abc import Callable, Container

import torch

from ..graph import Node, Value, holds
from .draft import Draft, Part

HEAVY = ("Conv", "ConvTranspose", "Gemm", "MatMul", "MultiHeadAttention")
"""The ops that take most of a model's time."""

# Their results cost more to hand from one session to another than their operands do.
_BEST_LATE = ("Reshape", "Transpose", "Expand", "Gather", "Pad", "Cast")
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
    for node in reversed(graph.nodes):
        (result, *others) = node.outputs
        if others or graph.is_output(result):
            continue
        first = min(levels[user] for user in graph.users(result))
        # What comes of constants alone is folded, and so must be in the session that reads it.
        is_folded = result in graph.constants and (first % 2 == 0 or node in on_provider)
        is_late = node.op in _BEST_LATE or result.dtype == torch.bool
        if is_folded or (is_late and first % 2 == levels[node] % 2):
            levels[node] = first
    parts: dict[int, list[Node]] = defaultdict(list)
    for node in graph.nodes:
        parts[levels[node]].append(node)
    graph.parts = [Part(parts[level], on_cpu=level % 2 == 0) for level in sorted(parts)]
