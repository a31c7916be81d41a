"""Puts an Identity between nodes that ORT would wrongly join. It copies nothing, and no rewrite sees past."""

from collections.abc import Callable

import torch

from ..graph import HALVES, EditableGraph, Node, Value


def fence_casts(graph: EditableGraph) -> None:
    """Even with its optimizers off, ORT drops a Cast that only other Casts read."""

    def would_change(node: Node, value: Value) -> bool:
        if node.op != "Cast" or not value.made_by("Cast"):
            return False
        return not _is_safe_chain(value.source("Cast").dtype, value.dtype, node.outputs[0].dtype)

    fence(graph, would_change)


def _is_safe_chain(first: torch.dtype, middle: torch.dtype, last: torch.dtype) -> bool:
    """16-bit models are full of round trips to float32 and back, which ORT treats rightly."""
    return first == last and any({first, middle} == {torch.float32, half} for half in HALVES)


def fence(graph: EditableGraph, is_needed: Callable[[Node, Value], bool]) -> None:
    """Puts one between each node and operand for which that `is_needed`."""
    edges = [(node, v) for node in graph.nodes for v in dict.fromkeys(node.operands) if is_needed(node, v)]
    fenced = {value: graph.g.alias(value) for value in dict.fromkeys(value for _, value in edges)}
    for node, value in edges:
        graph.replace_operand(node, value, fenced[value])
