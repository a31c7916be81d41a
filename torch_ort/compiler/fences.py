"""Puts an Identity between nodes that ORT would wrongly join. It copies nothing, and no rewrite sees past."""

from collections.abc import Callable, Container, Sequence
from dataclasses import replace

import torch

from ..graph import Builder, Node, Value, hint
from ..graph.shapes import same

# The channels that ORT's blocked layout keeps together: a vector of floats.
BLOCK = 16 if torch.cpu.get_capabilities().get("avx512_f") else 8

# The readers of a convolution that ORT may join to it, or give the blocked layout.
_BLOCKABLE = frozenset({"Relu", "Clip", "BatchNormalization", "Add", "Concat"})


def fence_casts(g: Builder, nodes: Sequence[Node]) -> list[Node]:
    """Even with its optimizers off, ORT drops a Cast that only other Casts read."""
    casts = {node.outputs[0]: node for node in nodes if node.op == "Cast"}

    def would_change(node: Node, value: Value) -> bool:
        if node.op != "Cast" or value not in casts:
            return False
        return not _is_safe_chain(casts[value].operands[0].dtype, value.dtype, node.outputs[0].dtype)

    return _fence(g, nodes, would_change)


def _is_safe_chain(first: torch.dtype, middle: torch.dtype, last: torch.dtype) -> bool:
    """16-bit models are full of round trips to float32 and back, which ORT treats rightly."""
    return first == last and {first, middle} in (
        {torch.float32, torch.float16},
        {torch.float32, torch.bfloat16},
    )


def fence_convolutions(g: Builder, nodes: Sequence[Node], constants: Container[Value]) -> list[Node]:
    """Limits what ORT does with the results of convolutions to what is known to be right."""
    blocked: set[Value] = set()

    def would_change(node: Node, value: Value) -> bool:
        if value not in blocked or node.domain or node.op == "Transpose":
            return False
        if node.op == "Conv":
            # A last block is filled by filters of zeros, which make NaN of an infinity. Only a depthwise
            # convolution keeps that away from the real channels.
            weight = node.operands[1]
            return weight in constants and weight.shape[1] != 1 and hint(value.shape[1]) % BLOCK != 0
        return node.op not in _BLOCKABLE or (node.op == "Add" and not same(*(v.shape for v in node.operands)))

    for node in nodes:
        if node.op == "Conv" or (node.op in _BLOCKABLE and not blocked.isdisjoint(node.operands)):
            blocked.update(node.outputs)
    return _fence(g, nodes, would_change)


def _fence(g: Builder, nodes: Sequence[Node], is_needed: Callable[[Node, Value], bool]) -> list[Node]:
    result: list[Node] = []
    fenced: dict[Value, Value] = {}

    def behind_fence(value: Value) -> Value:
        if value not in fenced:
            fenced[value] = g.value(value.dtype, value.shape)
            result.append(Node("Identity", [value], {}, outputs=[fenced[value]]))
        return fenced[value]

    for node in nodes:
        if any(is_needed(node, value) for value in node.operands):
            inputs = [behind_fence(v) if v is not None and is_needed(node, v) else v for v in node.inputs]
            node = replace(node, inputs=inputs)
        result.append(node)
    return result
