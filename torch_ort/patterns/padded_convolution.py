"""Zeros padded around the input of a convolution become its own padding."""

import dataclasses

from ..graph import Value, holds
from ..graph.symbols import fix
from ..passes.draft import Draft, Sizes
from ..primitives.convolution import Convolution
from .rewriting import rewrite
from .terms import node


@rewrite(lambda padded, x, pads, fill: node(Convolution, padded(node("Pad", x, pads, fill)), ...))
def padded_convolution(
    graph: Draft, y: Value, padded: Value, x: Value, pads: Value, fill: Value
) -> Value | None:
    """Only for constant filters, which are finite: a kernel may skip its own padding, and 0 * inf is NaN."""
    conv, pad = y.primitive(Convolution), padded.source("Transpose").node
    if conv is None or pad is None or conv.weight not in graph.constants or pads.numbers is None:
        return None
    if (
        pad.attrs.get("mode", "constant") != "constant"
        or fill.numbers is None
        or not holds(fill.numbers[0] == 0)
    ):
        return None
    if graph.sizes is Sizes.VARYING:  # The pads become attributes.
        return None
    moved = padded.made_by("Transpose")
    order = moved.attrs["perm"] if moved else range(x.rank)
    before, after = ([pads.numbers[side + dim] for dim in order] for side in (0, x.rank))
    if not all(holds(n == 0) for n in (*before[:2], *after[:2])) or not all(
        holds(n >= 0) for n in (*before, *after)
    ):
        return None
    starts = [own + more for own, more in zip(conv.window.padding, fix(*before[2:]), strict=True)]
    ends = [own + more for own, more in zip(conv.end_padding, fix(*after[2:]), strict=True)]
    window = conv.window._replace(padding=starts)
    return dataclasses.replace(conv, x=x, window=window, end_padding=ends).output
