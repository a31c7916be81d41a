"""Prepares a graph whose weights have stopped changing for ORT's own optimizers."""

from collections.abc import Collection, Sequence

from ..graph import Node, Value
from .trace import Trace


def freeze(trace: Trace, slots: Collection[int]) -> set[Value]:
    """The inputs that are read from `slots`, now with fixed shapes and offsets."""
    constants = {value for value, source in trace.inputs.items() if source.slot in slots}
    for value in constants:
        for number in (*value.shape, trace.inputs[value].offset):
            int(number)
    return constants


def epilogues(nodes: Sequence[Node], constants: Collection[Value]) -> set[Node]:
    """The elementwise nodes that ORT folds into a convolution with constant weights, or keeps in its layout."""
    blocked: set[Value] = set()
    found = set()
    for node in nodes:
        operands = node.operands
        if node.op == "Conv" and operands[1] in constants:
            blocked.update(node.outputs)
        elif node.op == "Add" and blocked.issuperset(operands):
            blocked.update(node.outputs)
            found.add(node)
        elif (
            node.op in ("BatchNormalization", "Relu", "Clip", "MaxPool", "AveragePool")
            and operands[0] in blocked
        ):
            blocked.update(node.outputs)
            found.add(node)
    return found
