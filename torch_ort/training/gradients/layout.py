"""Gradients of ops that rearrange, join or repeat elements."""

import torch

from ...graph import Value
from ...graph.shapes import inverse
from .. import dynamic
from ..topology import squeezed_by
from .broadcasting import unbroadcast
from .rule import Gradients, Op, gradient


@gradient("Reshape", "Flatten", "Squeeze", "Unsqueeze")
def reshape(op: Op, dy: Value) -> Gradients:
    return [dynamic.reshape_like(dy, op.x)]


@gradient("If")
def conditional_squeeze(op: Op, dy: Value) -> Gradients:
    source = squeezed_by(op.node)
    if source is None:
        raise NotImplementedError("control flow has no gradient rule")
    return [None, dynamic.reshape_like(dy, op.editor[source])]


@gradient("Transpose")
def transpose(op: Op, dy: Value) -> Gradients:
    return [dy.permute(inverse(op.attr("perm") or range(op.rank(op.x))[::-1]))]


@gradient("Expand")
def expand(op: Op, dy: Value) -> Gradients:
    return [unbroadcast(op, dy, op.x, [op.editor.dims(op.y)])]


@gradient("Tile")
def tile(op: Op, dy: Value) -> Gradients:
    pairs = op.g.concat([dynamic.unsqueeze(sizes, [1]) for sizes in (op[1], dynamic.shape_of(op.x))], 1)
    copies = dynamic.reshape(dy, dynamic.reshape(pairs, -1))
    return [dynamic.total(copies, range(0, 2 * op.rank(op.x), 2))]


@gradient("Concat")
def concat(op: Op, dy: Value) -> Gradients:
    axis, start, parts = op.attr("axis"), op.g.ints([0]), []
    for x in op.inputs:
        end = start + dynamic.shape_of(x, [axis])
        parts.append(dynamic.narrow(dy, [axis], start, end))
        start = end
    return parts


@gradient("Split", every_output=True)
def split(op: Op, _: Value) -> Gradients:
    outputs = zip(op.node.output, op.dys, strict=True)
    parts = [dynamic.full_like(op.editor[name], 0) if dy is None else dy for name, dy in outputs]
    return [op.g.concat(parts, op.attr("axis", 0))]


@gradient("SplitToSequence")
def split_to_sequence(op: Op, dy: Value) -> Gradients:
    """The gradient of such a sequence is kept in one piece, shaped like the tensor that was split."""
    return [dy]


@gradient("SequenceAt")
def sequence_at(op: Op, dy: Value) -> Gradients:
    node = next((n for n in op.editor.graph.node if op.node.input[0] in n.output), None)
    index = op.editor.constant(op[1])
    if node is None or node.op_type != "SplitToSequence" or index is None or index.item() < 0:
        raise NotImplementedError("it does not take a constant position from the front of a split tensor")
    source, position = Op(op.editor, node, (), ()), index.item()
    rank, lengths = source.rank(source.x), source.optional(1)
    axis = source.attr("axis", 0) % rank
    if lengths is None:
        before, dy = (
            op.g.ints([position]),
            dy if source.attr("keepdims", 1) else dynamic.unsqueeze(dy, [axis]),
        )
    elif source.rank(lengths) == 0:
        before = dynamic.reshape(lengths.cast(torch.int64) * position, 1)
    else:
        before = dynamic.total(dynamic.narrow(lengths.cast(torch.int64), [0], 0, position), keepdims=True)
    after = dynamic.shape_of(source.x, [axis]) - before - dynamic.shape_of(dy, [axis])
    pads = dynamic.vector(dy, *[0] * axis, before, *[0] * (rank - 1), after, *[0] * (rank - 1 - axis))
    return [op.g.op("Pad", dy, pads)]


@gradient("Trilu")
def trilu(op: Op, dy: Value) -> Gradients:
    return [op.g.op("Trilu", dy, op.optional(1), upper=op.attr("upper"))]


@gradient("DepthToSpace")
def depth_to_space(op: Op, dy: Value) -> Gradients:
    block = op.attr("blocksize")
    dx = op.g.op("SpaceToDepth", dy, blocksize=block)
    if op.attr("mode") == "CRD":
        dx = dynamic.reshape(dx, 0, block * block, dynamic.shape_of(op.y, [1]), -1).permute([0, 2, 1, 3])
    return [dynamic.reshape_like(dx, op.x)]
