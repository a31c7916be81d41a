"""Moves constant batch norms into convolutions, where the filters' values make that safe."""

import numpy as np

from ..graph import Node, Value
from .draft import Draft
from .freeze import is_constant_norm, scale_of

# The bits of a float32 that are zero if it has at most four significant binary digits.
_ALL_BUT_FOUR_DIGITS = np.uint32(2**20 - 1)


def fold_batch_norms(graph: Draft) -> None:
    """Each goes into the filters and bias of a convolution that only it reads."""
    constants = graph.constants
    for norm in graph.each("BatchNormalization"):
        conv = norm.operands[0].made_by("Conv")
        if conv is None or graph.sole_user(conv.outputs[0]) is None or not is_constant_norm(norm, constants):
            continue
        if all(v in constants for v in conv.operands[1:]) and (folded := _folded(graph, conv, norm)):
            graph.replace_node(norm, folded)


def _is_exact(taps: np.ndarray) -> bool:
    """Whether a filter is of simple numbers, as Sobel's is, whose products cancel to exactly zero."""
    rows = taps.reshape(len(taps), -1)
    is_simple = ~(rows.view(np.uint32) & _ALL_BUT_FOUR_DIGITS).any(axis=1)
    return bool((np.count_nonzero(rows[is_simple], axis=1) > 1).any())


@np.errstate(all="ignore")
def _folded(graph: Draft, conv: Node, norm: Node) -> list[Value] | None:
    """None if a number would overflow, a sum stop being exact, or a tap vanish and make NaN of infinity."""
    g, constants, (x, weight, *bias) = graph.g, graph.constants, conv.operands
    offset, mean = (constants[v] for v in norm.operands[2:4])
    scale = scale_of(norm, constants)
    shift = ((constants[bias[0]] if bias else 0) - mean) * scale + offset
    taps, factors = constants[weight], scale.reshape([-1] + [1] * (weight.rank - 1))
    scaled = taps * factors
    vanished = (scaled == 0) & (taps != 0) & (factors != 0)
    if vanished.any() or _is_exact(taps) or not (np.isfinite(scaled).all() and np.isfinite(shift).all()):
        return None
    scale_value, shift_value = (g.numbers(a.ravel().tolist(), x.dtype, a.shape) for a in (factors, shift))
    constants.add(filters := weight * scale_value)
    return g.rebuilt(conv, [x, filters, shift_value], x.dtype)
