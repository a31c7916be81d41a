"""Prepares convolutions for constant filters, whose values decide what is safe."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from ..graph import Node, Value
from ..graph.builder import prune
from ..lower import Graph

if TYPE_CHECKING:
    from .constants import Constants

# The bits of a float32 that are zero if it has at most four significant binary digits.
_ALL_BUT_FOUR_DIGITS = np.uint32(2**20 - 1)


def are_finite(nodes: Sequence[Node], constants: Constants) -> bool:
    """Whether all constant filters and scales are. If not, a runtime that knows them gives other results.

    Only some of its kernels multiply the padding by a filter, and a folded scale meets each term of a sum.
    """
    for node in nodes:
        if node.op == "Conv" and node.operands[1] in constants:
            factors = constants[node.operands[1]]
        elif _is_constant_norm(node, constants):
            factors = _scale(node, constants)
        else:
            continue
        if not np.isfinite(factors).all():
            return False
    return True


def hide_derived(g: Graph, nodes: Sequence[Node], constants: Constants) -> list[Node]:
    """Keeps ORT from making constants of filters whose values we have not seen. `fuse` must follow."""
    foldable: set[Value] = set()
    result: list[Node] = []
    for node in nodes:
        if node.op == "Conv" and node.operands[1] in foldable and node.operands[1] not in constants:
            x, weight, *bias = node.operands
            hidden = g.value(weight.dtype, weight.shape)
            result.append(Node("Identity", [weight], {}, outputs=[hidden]))
            node = replace(node, inputs=[x, hidden, *bias])
        elif all(v in foldable or v in constants for v in node.operands):
            foldable.update(node.outputs)
        result.append(node)
    return result


def fold_norms(
    g: Graph, nodes: Sequence[Node], constants: Constants, outputs: Collection[Value]
) -> list[Node]:
    """`nodes`, with each batch norm moved into the filters and bias of the convolution that only it reads."""
    reads = Counter([*outputs, *(value for node in nodes for value in node.operands)])
    convolutions = {
        node.outputs[0]: node
        for node in nodes
        if node.op == "Conv"
        and reads[node.outputs[0]] == 1
        and all(v in constants for v in node.operands[1:])
    }
    result = []
    for node in nodes:
        conv = convolutions.get(node.operands[0]) if _is_constant_norm(node, constants) else None
        result += (conv and _folded(g, conv, node, constants)) or [node]
    return prune(result, outputs)


def _is_constant_norm(node: Node, constants: Constants) -> bool:
    return node.op == "BatchNormalization" and all(v in constants for v in node.operands[1:])


@np.errstate(all="ignore")
def _scale(norm: Node, constants: Constants) -> np.ndarray:
    _, gain, _, _, variance = norm.operands
    return constants[gain] / np.sqrt(constants[variance] + np.float32(norm.attrs["epsilon"]))


def _is_exact(taps: np.ndarray) -> bool:
    """Whether a filter is of simple numbers, as Sobel's is, whose products cancel to exactly zero."""
    rows = taps.reshape(len(taps), -1)
    is_simple = ~(rows.view(np.uint32) & _ALL_BUT_FOUR_DIGITS).any(axis=1)
    return bool((np.count_nonzero(rows[is_simple], axis=1) > 1).any())


@np.errstate(all="ignore")
def _folded(g: Graph, conv: Node, norm: Node, constants: Constants) -> list[Node] | None:
    """None if a number would overflow, a sum stop being exact, or a tap vanish and make NaN of infinity."""
    x, weight, *bias = conv.operands
    offset, mean = (constants[v] for v in norm.operands[2:4])
    scale = _scale(norm, constants)
    shift = ((constants[bias[0]] if bias else 0) - mean) * scale + offset
    taps, factors = constants[weight], scale.reshape([-1] + [1] * (weight.rank - 1))
    scaled = taps * factors
    vanished = (scaled == 0) & (taps != 0) & (factors != 0)
    if vanished.any() or _is_exact(taps) or not (np.isfinite(scaled).all() and np.isfinite(shift).all()):
        return None
    filters = g.value(weight.dtype, weight.shape)
    scale_value, shift_value = (g.numbers(a.ravel().tolist(), x.dtype, a.shape) for a in (factors, shift))
    filters.node = Node("Mul", [weight, scale_value], {}, outputs=[filters])
    constants.add(filters)
    return [filters.node, replace(conv, inputs=[x, filters, shift_value], outputs=norm.outputs)]
