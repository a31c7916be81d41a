"""Keeps NaN through ops for which ONNX promises nothing, on providers that lose it there."""

from collections.abc import Callable

import torch

from ..graph import Builder, Node, Value
from ..graph.symbols import known
from ..primitives.sums import any_of
from .draft import Draft, Pass


def keeping_nan(*ops: str) -> Pass:
    """The pass for a provider whose kernels for `ops` turn NaN into a number or a truth."""

    def keep_nan(graph: Draft) -> None:
        for node in graph.each(*ops):
            if node in graph.never_nan:
                continue
            if node.operands[0].is_float and (result := _GUARDS[node.op](graph, node)) is not None:
                graph.replace_node(node, result)

    return keep_nan


def spoil_rows(graph: Draft) -> None:
    """For a provider whose Softmax gives zeros for a row that has NaN, or no finite maximum."""
    for node in graph.each("Softmax"):
        x, axes = node.operands[0], [node.attrs["axis"]]
        is_spoilt = any_of((x - x.reduce("ReduceMax", axes, keepdim=True)).isnan(), axes, keepdim=True)
        graph.replace_node(node, graph.g.where(is_spoilt, torch.nan, _copy_of(graph.g, node)))


def _may_be_nan(value: Value) -> bool:
    return not value.is_constant or any(known(n) != known(n) for n in value.numbers or ())


def _copy_of(g: Builder, node: Node) -> Value:
    return g.variant(node, node.inputs, node.outputs)[0]


def _passed_on(graph: Draft, node: Node) -> Value:
    result = _copy_of(graph.g, node)
    for operand in filter(_may_be_nan, node.operands):
        result = graph.g.where(operand.isnan(), operand, result)
    return result


def _relu(graph: Draft, node: Node) -> Value:
    return graph.g.where(node.operands[0] < 0, 0, node.operands[0])


def _softmax(graph: Draft, node: Node) -> Value | None:
    """One NaN is left in such a row, which a product with the row spreads by itself."""
    is_along_rows = node.op == "Softmax" and node.attrs["axis"] == node.outputs[0].rank - 1
    if is_along_rows and _is_only_multiplied(graph, node.outputs[0]):
        return None
    result = _copy_of(graph.g, node)
    flags = result.isnan().cast(result.dtype).reduce("ReduceMax", [node.attrs["axis"]], keepdim=True)
    return graph.g.where(flags.eq(0), result, torch.nan)


def _is_only_multiplied(graph: Draft, rows: Value) -> bool:
    user = graph.sole_user(rows)
    if user is None or user.operands[0] is not rows:
        return False
    keeps_rows = user.op == "Reshape" and user.outputs[0].rank and user.outputs[0].shape[-1] is rows.shape[-1]
    return _is_only_multiplied(graph, user.outputs[0]) if keeps_rows else user.op == "MatMul"


def _to_truth(graph: Draft, node: Node) -> Value | None:
    return node.operands[0].ne(0) if node.outputs[0].dtype == torch.bool else None


_GUARDS: dict[str, Callable[[Draft, Node], Value | None]] = {
    **dict.fromkeys(["Max", "Min", "Clip", "Exp"], _passed_on),
    "Relu": _relu,
    "Greater": lambda graph, node: node.operands[1] < node.operands[0],
    "GreaterOrEqual": lambda graph, node: node.operands[1] <= node.operands[0],
    "Softmax": _softmax,
    "LogSoftmax": _softmax,
    "Cast": _to_truth,
}
