"""Lets our kernels reshape their own inputs and outputs, as a Reshape costs ORT as much as a small kernel.

The shapes are in one vector of the whole graph, which is such a node's last input (csrc/kernels/kernel.h).
"""

from ...graph import Int, Node, Value
from ...graph.symbols import identity
from ...passes.draft import Draft
from .kernels import DOMAIN


def absorb_reshapes(graph: Draft) -> None:
    kernels = [node for node in graph.nodes if node.domain == DOMAIN]
    sizes: list[Int] = []
    starts: dict[object, int] = {}

    def place_of(position: int, value: Value) -> list[int]:
        key = tuple(map(identity, value.shape))
        if key not in starts:
            starts[key] = len(sizes)
            sizes.extend(value.shape)
        return [position, starts[key], value.rank]

    edits: list[tuple[Node, list[Value], dict[str, list[int]]]] = []
    for node in kernels:
        outputs = [_as_ort_wants(graph, value) for value in node.outputs]
        seen = [
            n
            for i, v in enumerate(node.inputs)
            if v is not None and v.made_by("Reshape")
            for n in place_of(i, v)
        ]
        given = [n for i, v in enumerate(outputs) if v is not node.outputs[i] for n in place_of(i, v)]
        if seen or given:
            edits.append(
                (
                    node,
                    outputs,
                    {name: v for name, v in (("input_shapes", seen), ("output_shapes", given)) if v},
                )
            )
    shapes = graph.g.ints(sizes)
    for node, outputs, attrs in edits:
        inputs = [None if value is None else value.source("Reshape") for value in node.inputs]
        news = graph.g.variant(node, [*inputs, shapes], outputs, **attrs)
        graph.replace(dict(zip(outputs, news, strict=True)))


def _as_ort_wants(graph: Draft, value: Value) -> Value:
    """`value`, or its Reshape if that is all that needs it, and none of our kernels reads that."""
    user = graph.sole_user(value)
    if user is None or user.op != "Reshape":
        return value
    (reshaped,) = user.outputs
    return reshaped if all(node.domain != DOMAIN for node in graph.users(reshaped)) else value
