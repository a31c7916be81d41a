"""Zeros padded around the input of a convolution become its own padding."""

import dataclasses
from typing import Any

from ..graph import Value, holds
from ..graph.symbols import fix
from ..passes.draft import Draft, Sizes
from ..primitives.convolution import Convolution
from .rewriting import rewrite
from .terms import node


def added_zeros(padded: Value) -> tuple[Value, list[Any]] | None:
    """If `padded` is planes with zeros around them: those, and how many come before and after each dim."""
    moved, pad = padded.made_by("Transpose"), padded.source("Transpose").made_by("Pad")
    if pad is None or pad.attrs.get("mode", "constant") != "constant" or len(pad.operands) != 3:
        return None
    x, pads, fill = pad.operands
    if pads.numbers is None or fill.numbers is None or fill.rank or not holds(fill.numbers[0] == 0):
        return None
    order = moved.attrs["perm"] if moved else range(x.rank)
    before, after = ([pads.numbers[side + dim] for dim in order] for side in (0, x.rank))
    zeros = [*before[2:], *after[2:]]
    if all(holds(n == 0) for n in (*before[:2], *after[:2])) and all(holds(n >= 0) for n in zeros):
        return x.permute(order), zeros
    return None


@rewrite(lambda padded: node(Convolution, padded(node("Pad", ...)), ...))
def padded_convolution(graph: Draft, y: Value, padded: Value) -> Value | None:
    """Only for constant filters, which are finite: a kernel may skip its own padding, and 0 * inf is NaN."""
    conv = y.primitive(Convolution)
    # The pads become attributes, which must not vary.
    if conv is None or conv.weight not in graph.constants or graph.sizes is Sizes.VARYING:
        return None
    if (found := added_zeros(padded)) is None:
        return None
    x, zeros = found
    pads = [
        own + more for own, more in zip([*conv.window.padding, *conv.end_padding], fix(*zeros), strict=True)
    ]
    dims = conv.window.dims
    window = conv.window._replace(padding=pads[:dims])
    return dataclasses.replace(conv, x=x, window=window, end_padding=pads[dims:]).output
