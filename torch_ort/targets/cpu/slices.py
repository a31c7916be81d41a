"""Slices as views that a kernel reads by their strides."""

from ...graph import Int, Node, Value, holds
from ...graph.shapes import same, volume
from ...passes.draft import Draft
from ...patterns.places import place_of
from ...primitives.strided import Strided
from .kernels import kernel


def as_view(graph: Draft, value: Value) -> list[Value]:
    """A tensor and the view of it that `value` is, if that saves a copy; otherwise `value`."""
    if read := value.made_by("ReadStrided"):
        return read.operands
    chain = [value]
    while (node := chain[-1].node) and node.op in ("Reshape", "Slice"):
        chain.append(node.operands[0])
    if not any(v.made_by("Slice") for v in chain):
        return [value]
    whole, place = chain[-1], place_of(graph, value)
    start = place_of(graph, whole)
    if place.base != start.base or whole.made_by("Transpose"):
        return [value]
    return [whole, Strided(place.offset - start.offset, value.shape, place.strides).words(graph.g)]


def read_by_strides(graph: Draft) -> None:
    """ORT's Slice is slow where elements are not consecutive, as in `x[..., ::2]` and in a flip."""
    for node in graph.each("Slice"):
        (value,) = node.outputs
        is_column = value.rank > 1 and holds(value.shape[-1] == 1)
        view = _as_flip(node) or (as_view(graph, value) if is_column else [])
        if len(view) == 2:
            graph.replace_node(node, kernel("ReadStrided", view, [(value.dtype, value.shape)]))


def _as_flip(node: Node) -> list[Value] | None:
    x, *bounds = node.operands
    if len(bounds) != 4 or not same(x.shape, node.outputs[0].shape):
        return None
    dims, steps = bounds[2].numbers, bounds[3].numbers
    if dims is None or steps is None or any(step != -1 for step in steps):
        return None
    offset: Int = 0
    strides = [volume(x.shape[dim + 1 :]) for dim in range(x.rank)]
    for dim in map(int, dims):
        offset, strides[dim] = offset + (x.shape[dim] - 1) * strides[dim], -strides[dim]
    return [x, Strided(offset, x.shape, strides).words(x.g)]
