"""Keeps 16-bit floats in their dtype through an op that is one node.

A lowering computes on float32 and its results are rounded once. For a lone node that is what the node means
on 16 bits, so it needs no casts until a pass widens it, and a target may take it as it is.
"""

from collections.abc import Sequence

import torch

from ..graph import Node, Value
from ..primitives.named_kernel import NamedKernel

_ROUNDED_ONCE = frozenset({"Add", "Sub", "Mul", "Div", "Neg", "LogSoftmax"})
_MOVES = ("Identity", "Reshape", "Transpose")


def rounds_once(node: Node) -> bool:
    """Whether `node` on 16-bit floats means: in float32, with each result rounded."""
    if node.primitive is not None:
        return not node.primitive.only_moves and not isinstance(node.primitive, NamedKernel)
    return not node.domain and node.op in _ROUNDED_ONCE


def narrowed(results: Sequence[Value], dtypes: Sequence[torch.dtype], half: torch.dtype) -> list[Value]:
    """`results` as `dtypes`. If one node computes them from operands that were `half`, it now reads those."""
    cores = [_unmoved(result) for result in results]
    node = cores[0].node
    if node is not None and all(core.node is node for core in cores) and (narrow := _on_halves(node, half)):
        news = [narrow[node.outputs.index(core)] for core in cores]
        if all(new.dtype in (dtype, torch.float32) for new, dtype in zip(news, dtypes, strict=True)):
            results = list(map(_moved_like, results, news))
    return list(map(Value.cast, results, dtypes))


def _on_halves(node: Node, half: torch.dtype) -> list[Value] | None:
    floats = [value for value in node.operands if value.is_float]
    sources = {value: _unmoved(value).source("Cast") for value in floats}
    if not floats or not rounds_once(node) or any(source.dtype != half for source in sources.values()):
        return None
    inputs = [_moved_like(value, sources[value]) if value in sources else value for value in node.operands]
    return floats[0].g.rebuilt(node, inputs, half)


def _unmoved(value: Value) -> Value:
    while value.node is not None and value.node.op in _MOVES:
        value = value.node.operands[0]
    return value


def _moved_like(value: Value, core: Value) -> Value:
    """`core`, rearranged as `_unmoved(value)` is to give `value`."""
    if value.node is None or value.node.op not in _MOVES:
        return core
    moved = _moved_like(value.node.operands[0], core)
    return (
        moved.permute(value.node.attrs["perm"])
        if value.node.op == "Transpose"
        else moved.reshape(value.shape)
    )
