"""Finds the nodes of a frozen conv net that no NaN can reach, so that they need no guard."""

import numpy as np
import torch

from ..graph import Node, Value
from ..graph.shapes import same
from ..primitives.convolution import Convolution
from ..primitives.pooling import AveragePool, MaxPool
from ..primitives.sums import any_of
from .draft import Draft
from .freeze import is_constant_norm, scale_of

_LARGEST_INPUT, _LARGEST = 2.0**24, 1e37
_WORTH_A_CHECK = 4


def prove_finite(graph: Draft) -> None:
    """The weights bound every value, given a bound on the input of the first convolution.

    That is checked by the graph. A run that fails the check is done again op by op, with all guards.
    """
    convolutions = (node.primitive for node in graph.nodes if isinstance(node.primitive, Convolution))
    first = next((p.x for p in convolutions if p.weight in graph.constants), None)
    if first is None or first.dtype != torch.float32:
        return
    bounds, safe = {first: _LARGEST_INPUT}, []
    for node in graph.nodes:
        if node.operands[0] in bounds and (bound := _bound(graph, node, bounds)) < _LARGEST:
            bounds[node.outputs[0]] = bound
            safe.append(node)
    if sum(node.op in ("Relu", "Clip") for node in safe) < _WORTH_A_CHECK:
        return
    graph.add_check(any_of(~(abs(first) <= _LARGEST_INPUT)).cast(torch.int32).reshape([1]))
    graph.never_nan.update(safe)
    for node in safe:
        if (
            isinstance(pool := node.primitive, MaxPool)
            and _is_plain(pool)
            and not graph.is_used(node.outputs[1])
        ):
            window = pool.window.attributes | {"kernel_shape": pool.window.kernel}
            (maxima,) = graph.g.node("MaxPool", [pool.x], pool.results()[:1], "", **window)
            graph.replace({node.outputs[0]: maxima})


def _is_plain(pool: MaxPool) -> bool:
    dims = pool.window.dims
    return pool.x.rank == dims + 2 and same(pool.counts, pool.window.counts(pool.x.shape[2:]))


@np.errstate(all="ignore")
def _bound(graph: Draft, node: Node, bounds: dict[Value, float]) -> float:
    """One on the size of the node's result: infinite or NaN if none is known."""
    constants, p, (x, *others) = graph.constants, node.primitive, node.operands

    def largest(*values: Value) -> float:
        return sum(float(np.abs(constants[value]).max(initial=0)) for value in values)

    if node.op in ("Relu", "Reshape", "Transpose") or (isinstance(p, AveragePool) and p.divisor is None):
        return bounds[x]
    if isinstance(p, MaxPool) and max(p.window.dilation) == 1:
        return bounds[x]
    if node.op in ("Add", "Concat"):
        return sum(bounds.get(value, np.inf) for value in node.operands)
    if not all(value in constants for value in others):
        return np.inf
    if node.op == "Clip" and len(others) == 2:
        return largest(*others)
    if isinstance(p, Convolution):
        filters = np.abs(constants[p.weight])
        return bounds[x] * float(filters.reshape(len(filters), -1).sum(1).max(initial=0)) + largest(
            *others[1:]
        )
    if is_constant_norm(node, constants):
        _, offset, mean, _ = others
        return (bounds[x] + largest(mean)) * float(np.abs(scale_of(node, constants)).max()) + largest(offset)
    return np.inf
