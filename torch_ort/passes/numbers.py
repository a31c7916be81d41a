"""Hands a provider the scalars of a run together: each input costs it a copy of its own."""

from collections import defaultdict

import torch

from ..graph import Node, Value, holds
from ..graph.builder import is_elementwise
from ..graph.symbols import likeness
from .draft import Draft


def share_scalars(graph: Draft) -> None:
    """Takes equal scalars that one kind of op brought for the same, as an optimizer's are for each weight."""
    firsts: dict[object, Value] = {}
    for node, value in _scalars(graph) if graph.may_guess else ():
        (number,) = value.numbers or ()
        first = firsts.setdefault((value.dtype, value.rank, node.origins, likeness(number)), value)
        # A guard cannot tell 0 from -0.
        if first is not value and first.numbers and holds((number != 0) & (first.numbers[0] == number)):
            graph.replace_operand(node, value, first)


def pack_scalars(graph: Draft) -> None:
    """Makes one input of those of each dtype, which the provider takes apart."""
    g = graph.g
    readers: dict[torch.dtype, dict[Value, list[Node]]] = defaultdict(lambda: defaultdict(list))
    for node, value in _scalars(graph):
        readers[value.dtype][value].append(node)
    for dtype, scalars in readers.items():
        if (count := len(scalars)) < 2:
            continue
        packed = g.numbers([n for value in scalars for n in value.numbers or ()], dtype, [count])
        parts = g.node("Split", [packed], [(dtype, [1])] * count, num_outputs=count)
        for part, (value, nodes) in zip(parts, scalars.items(), strict=True):
            for node in nodes:
                graph.replace_operand(node, value, part.reshape(value.shape))


def _scalars(graph: Draft) -> list[tuple[Node, Value]]:
    """The lone numbers that change from run to run and are data, not sizes, with the nodes that read them."""
    return [
        (node, value)
        for node in graph.nodes
        for value in dict.fromkeys(node.operands if is_elementwise(node.op) else node.operands[:1])
        if value.numbers is not None and len(value.numbers) == 1 and not value.is_constant
        if node.op != "Range"
    ]
