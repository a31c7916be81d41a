"""Gives each convolution, with the nodes that finish its result, to one kernel (csrc/kernels/filtering.h)."""

import itertools
import math
from collections.abc import Sequence

import torch

from ...graph import Builder, Node, Value
from ...graph.shapes import same
from ...passes.draft import Draft
from ...passes.simplify import simplify
from ...patterns.padded_convolution import added_zeros
from .convolutions import is_depthwise
from .kernels import as_stored, kernel

CHANNELS_LAST, CHANNELS_FIRST = [0, 2, 3, 1], [0, 3, 1, 2]


def keep_channels_first(graph: Draft) -> None:
    """Moves the nodes that can join a convolution ahead of its Transpose, which the next one then undoes."""
    if "Conv" not in graph.ops:
        return
    for node in graph.each("Relu", "Clip", "Add"):
        (y,) = node.outputs
        if y.rank == 4 and all(
            v is not None and (not v.rank or _is_channels_last(v, y)) for v in node.inputs
        ):
            inner = graph.g.op(node.op, *[value.source("Transpose") for value in node.operands])
            graph.replace_node(node, inner.permute(CHANNELS_LAST))
    simplify(graph)


def _is_channels_last(value: Value, like: Value) -> bool:
    node = value.made_by("Transpose")
    return node is not None and node.attrs["perm"] == CHANNELS_LAST and same(value.shape, like.shape)


def choose_filtering(graph: Draft) -> None:
    """ORT's Conv is fast only on a blocked copy of constant filters. Ours read them in place."""
    for conv in graph.each("Conv"):
        # A user's own op may leave attributes to their defaults.
        if conv.outputs[0].dtype == torch.float32 and conv.attrs.keys() == {*_ATTRIBUTES}:
            chain = finishing_chain(graph, conv, ("Relu", "Clip"))
            graph.replace_node(chain[-1], _replacement(graph.g, chain))


_ATTRIBUTES = ("group", "strides", "pads", "dilations")


def finishing_chain(graph: Draft, conv: Node, activations: Sequence[str]) -> list[Node]:
    """`conv`, then those that it has of a batch norm, a sum with a tensor of its shape, and an activation."""
    chain = [conv]
    for ops in (["BatchNormalization"], ["Add"], activations):
        (y,) = chain[-1].outputs
        node = graph.sole_user(y)
        if node is None or node.op not in ops or node.domain or len(node.outputs) > 1:
            continue
        if node.op == "Add":
            fits = same(*(v.shape for v in node.operands))
        else:
            fits = node.inputs[0] is y and (node.op != "Clip" or len(node.operands) == 3)
        if fits:
            chain.append(node)
    return chain


def _replacement(g: Builder, chain: Sequence[Node]) -> list[Value]:
    conv, (result,) = chain[0], chain[-1].outputs
    x, weight, *finishing = conv.operands
    attributes = conv.attrs | {"bias": len(finishing), "norm": 0, "residual": 0, "bounds": 0, "taps_first": 0}
    for before, node in itertools.pairwise(chain):
        finishing += [v for v in node.operands if v is not before.outputs[0]]
        if node.op == "BatchNormalization":
            attributes |= {"norm": 1, "epsilon": node.attrs.get("epsilon", 1e-5)}
        elif node.op == "Add":
            attributes["residual"] = 1
        else:
            attributes["bounds"] = 1
            if node.op == "Relu":
                finishing += [g.scalar(0, x.dtype), g.scalar(math.inf, x.dtype)]
    op = "DepthwiseConv" if is_depthwise(weight.shape, conv.attrs["group"]) else "PlainConv"
    if op == "PlainConv":
        moved = (weight := as_stored(weight)).made_by("Transpose")
        if moved and moved.attrs["perm"] == [0, weight.rank - 1, *range(1, weight.rank - 1)]:
            weight, attributes["taps_first"] = moved.operands[0], 1
    x, zeros = added_zeros(x) or (x, [0] * 2 * (x.rank - 2))
    return kernel(op, [x, weight, g.ints(zeros), *finishing], [(result.dtype, result.shape)], **attributes)
