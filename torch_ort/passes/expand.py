"""Turns each primitive into the target's kernel for it, or else into standard ONNX."""

from collections.abc import Iterator

from ..graph import Node, Primitive
from .draft import Draft


def choose_kernels(graph: Draft) -> None:
    """Offers the target each primitive whole."""
    for node, primitive in _primitives(graph):
        if (results := graph.take(graph, primitive)) is not None:
            graph.replace_node(node, results)


def expand(graph: Draft) -> None:
    """Expands what the target has left, and offers it the simpler primitives that this brings."""
    while any(node.primitive for node in graph.nodes):
        for node, primitive in _primitives(graph):
            graph.replace_node(node, primitive.expand(graph.g))
        choose_kernels(graph)


def _primitives(graph: Draft) -> Iterator[tuple[Node, Primitive]]:
    return ((node, node.primitive) for node in graph.nodes if node.primitive is not None and node in graph)
