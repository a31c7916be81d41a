"""Makes constants of the weights that have stopped changing."""

import numpy as np

from ..graph import Node
from ..primitives.convolution import Convolution
from .constants import Constants
from .draft import Draft


def freeze(graph: Draft) -> None:
    """Nothing is frozen if a filter or scale is not finite: a runtime that knows it gives other results.

    Only some of its kernels multiply the padding by a filter, and a folded scale meets each term of a sum.
    """
    constants = Constants(graph.inputs, graph.frozen)
    if constants.inputs and all(_is_finite(node, constants) for node in graph.nodes):
        graph.constants = constants


def _is_finite(node: Node, constants: Constants) -> bool:
    if isinstance(node.primitive, Convolution) or node.op == "Conv":
        return node.operands[1] not in constants or bool(np.isfinite(constants[node.operands[1]]).all())
    return not is_constant_norm(node, constants) or bool(np.isfinite(scale_of(node, constants)).all())


def is_constant_norm(node: Node, constants: Constants) -> bool:
    return node.op == "BatchNormalization" and all(v in constants for v in node.operands[1:])


@np.errstate(all="ignore")
def scale_of(norm: Node, constants: Constants) -> np.ndarray:
    _, gain, _, _, variance = norm.operands
    return constants[gain] / np.sqrt(constants[variance] + np.float32(norm.attrs["epsilon"]))
