"""Arithmetic on 16-bit floats becomes arithmetic on float32."""

import torch

from ..graph import HALVES, Value, widened
from ..lower.halves import rounds_once
from .draft import Draft


def widen(graph: Draft) -> None:
    """Casts the operands of each such node that the provider has no kernel for, and rounds its results."""
    for node in graph.nodes:
        if any(value.dtype in HALVES for value in node.operands) and rounds_once(node) and node in graph:
            if node.primitive is None and graph.has_kernel and graph.has_kernel(node):
                continue
            # A primitive may read a transposed operand as it lies.
            cast = _cast_as_stored if node.primitive else _cast
            results = graph.g.rebuilt(node, list(map(cast, node.operands)), torch.float32)
            graph.replace_node(
                node, [new.cast(old.dtype) for new, old in zip(results, node.outputs, strict=True)]
            )


def _cast(value: Value) -> Value:
    return value.cast(widened(value.dtype))


def _cast_as_stored(value: Value) -> Value:
    node = value.made_by("Transpose")
    return _cast(node.operands[0]).permute(node.attrs["perm"]) if node else _cast(value)
