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
    order = op.attr("perm")
    return [op.g.op("Transpose", dy, perm=inverse(order) if order else None)]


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


@gradient("Split")
def split(op: Op, _: Value) -> Gradients:
    outputs = zip(op.node.output, op.dys, strict=True)
    parts = [dynamic.full_like(op.editor[name], 0) if dy is None else dy for name, dy in outputs]
    return [op.g.concat(parts, op.attr("axis", 0))]


@gradient("Trilu")
def trilu(op: Op, dy: Value) -> Gradients:
    return [op.g.op("Trilu", dy, op.optional(1), upper=op.attr("upper"))]
