"""Gradients of ops that rearrange, join or repeat elements."""

from ...graph import Value
from ...graph.shapes import inverse
from .. import dynamic
from .broadcasting import unbroadcast
from .rule import Gradients, Op, gradient


@gradient("Reshape", "Flatten", "Squeeze", "Unsqueeze")
def reshape(op: Op, dy: Value) -> Gradients:
    return [dynamic.reshape_like(dy, op.x)]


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
