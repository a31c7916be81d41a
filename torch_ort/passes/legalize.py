"""Computes in a wider type wherever ORT has no kernel for the one asked for."""

from collections.abc import Iterator

import torch

from .. import _C
from ..graph import Builder, Node, Value
from ..lower import Unsupported
from .draft import Draft

_WIDER = {
    torch.float16: [torch.float32],
    torch.bfloat16: [torch.float32],
    torch.bool: [torch.uint8, torch.int32, torch.int64],
    torch.uint8: [torch.int32, torch.int64],
    torch.int8: [torch.int32, torch.int64],
    torch.int16: [torch.int32, torch.int64],
    torch.uint16: [torch.int32, torch.int64],
    torch.int32: [torch.int64],
    torch.uint32: [torch.int64],
}
_MOVES = frozenset(
    {
        "Identity",
        "Reshape",
        "Transpose",
        "Expand",
        "Slice",
        "Concat",
        "Gather",
        "GatherElements",
        "Tile",
        "Split",
    }
)
# These keep every bit of a uint64 that passes through them as int64.
_SIGN_BLIND = _MOVES | {"Where", "Equal", "ScatterElements", "Pad", "Add", "Sub", "Mul"}
# The positions of inputs, and the ops with results, that are truth values whatever the type of the rest.
_CONDITIONS = {"Where": 0, "Compress": 1}
_PREDICATES = frozenset({"Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"})
_available: dict[object, bool] = {}


def legalize(graph: Draft) -> None:
    """Puts casts around each node that has no kernel. Raises `Unsupported` if no wider type has one.

    The provider's known kernels come first, then those of ORT's CPU provider, which runs what it declines.
    """
    for node in graph.nodes:
        if node not in graph or _runs_anywhere(node):
            continue
        wide = next(filter(graph.has_kernel, _forms(graph, node)), None) if graph.has_kernel else None
        wide = wide or next(filter(_cpu_has_kernel, _forms(graph, node)), None)
        if wide is node:
            continue
        if wide is None:
            raise Unsupported(f"ONNX Runtime has no {node.op} for {[v.dtype for v in node.operands]}")
        graph.replace_node(node, list(map(Value.cast, wide.outputs, [value.dtype for value in node.outputs])))


def is_float32(node: Node) -> bool:
    return all(v.dtype == torch.float32 for v in (*node.operands[:1], node.outputs[-1]))


def _runs_anywhere(node: Node) -> bool:
    return bool(node.domain) or node.op in ("Cast", "Reshape", "Identity") or is_float32(node)


def _forms(graph: Draft, node: Node) -> Iterator[Node]:
    yield node
    yield from _widenings(graph.g, node)


def _cpu_has_kernel(node: Node) -> bool:
    if is_float32(node):
        return True
    dtypes = tuple(None if v is None else v.dtype for v in (*node.inputs, *node.outputs))
    # ORT accepts float16 for every op, but then fails in some and skips roundings between others.
    if torch.float16 in dtypes and node.op not in _MOVES:
        return False
    key = (node.op, dtypes)
    if key not in _available:
        from ..graph.proto import model_proto

        _available[key] = _C.cpu_has_kernels(model_proto([node], node.outputs).SerializeToString())
    return _available[key]


def _widenings(g: Builder, node: Node) -> Iterator[Node]:
    narrow = node.operands[node.op == "Where"].dtype
    condition = _CONDITIONS.get(node.op)
    is_bits = narrow == torch.uint64 and node.op in _SIGN_BLIND
    for wide in [torch.int64] if is_bits else _WIDER.get(narrow, []):
        inputs = [
            v.cast(wide) if v is not None and v.dtype == narrow and i != condition else v
            for i, v in enumerate(node.inputs)
        ]
        is_predicate = node.op in _PREDICATES
        widened = Node(node.op, inputs, node.attrs)
        g.add(
            widened,
            [(wide if v.dtype == narrow and not is_predicate else v.dtype, v.shape) for v in node.outputs],
        )
        yield widened
