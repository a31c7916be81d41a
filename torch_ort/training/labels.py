"""Makes a label that is no class fail the run, in a model that came with its own loss."""

from typing import Any

import onnx
from onnx import helper

_LOSSES = ("SoftmaxCrossEntropyLoss", "NegativeLogLikelihoodLoss")
_PREFIX = "onnx::label::"


def refuse_negative_labels(graph: onnx.GraphProto) -> None:
    """ONNX's losses count a negative label from the last class, so it is moved out of range."""
    for position, node in reversed(list(enumerate(graph.node))):
        if node.op_type in _LOSSES and not node.input[1].startswith(_PREFIX):
            guard = _guard(node)
            node.input[1] = guard[-1].output[0]
            for step in reversed(guard):
                graph.node.insert(position, step)


def _guard(loss: onnx.NodeProto) -> list[onnx.NodeProto]:
    nodes: list[onnx.NodeProto] = []

    def op(kind: str, *inputs: str, **attributes: Any) -> str:
        name = f"{_PREFIX}{loss.output[0]}::{len(nodes)}"
        nodes.append(helper.make_node(kind, inputs, [name], **attributes))
        return name

    ignore_index = next((a.i for a in loss.attribute if a.name == "ignore_index"), 0)
    zero, ignored, beyond = (op("Constant", value_int=n) for n in (0, ignore_index, 2**31 - 1))
    labels = op("Cast", loss.input[1], to=onnx.TensorProto.INT64)
    is_wrong = op("And", op("Less", labels, zero), op("Not", op("Equal", labels, ignored)))
    op("Where", is_wrong, beyond, labels)
    return nodes
