"""Gives depthwise convolutions to our own kernel, except where ORT has a faster one."""

from collections.abc import Container, Sequence
from dataclasses import replace

from ..graph import Node, Value
from ..lower.context import KERNEL_DOMAIN

_MOST_FILTERS = 4


def is_depthwise(weight: Value, groups: int) -> bool:
    """Whether each group has one channel, and too few filters for a matrix product to pay."""
    return bool((weight.shape[1] == 1) & (weight.shape[0] <= groups * _MOST_FILTERS))


def replace_depthwise(nodes: Sequence[Node], constants: Container[Value]) -> list[Node]:
    """ORT is fast only in its blocked layout, which needs constant weights and two dims."""

    def is_ours(node: Node) -> bool:
        weight = node.operands[1]
        return not (weight in constants and weight.rank == 4) and is_depthwise(weight, node.attrs["group"])

    return [
        replace(node, op="DepthwiseConv", domain=KERNEL_DOMAIN)
        if node.op == "Conv" and is_ours(node)
        else node
        for node in nodes
    ]
