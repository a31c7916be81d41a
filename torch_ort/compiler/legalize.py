"""Computes in a wider type wherever ORT has no kernel for the one asked for."""

import functools
from collections.abc import Iterator, Sequence

import torch

from .. import _C
from ..graph import Builder, Node, Value
from ..lower import Unsupported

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
_available: dict[object, bool] = {}


def legalize(g: Builder, nodes: Sequence[Node]) -> list[Node]:
    """`nodes`, with casts around each that has no kernel. Raises `Unsupported` if no wider type has one."""
    legal = []
    for node in nodes:
        if _has_kernel(node):
            legal.append(node)
            continue
        widened = next((w for w in _widenings(g, node) if _has_kernel(w[1])), None)
        if widened is None:
            raise Unsupported(f"ONNX Runtime has no {node.op} for {[v.dtype for v in node.operands]}")
        before, wide, after = widened
        for cast in after:
            cast.outputs[0].node = cast
        legal += [*before, wide, *after]
    return legal


def _has_kernel(node: Node) -> bool:
    dtypes = tuple(None if v is None else v.dtype for v in (*node.inputs, *node.outputs))
    if node.domain or node.op in ("Cast", "Reshape", "Identity") or dtypes[0] == dtypes[-1] == torch.float32:
        return True
    # ORT accepts float16 for every op, but then fails in some and skips roundings between others.
    if torch.float16 in dtypes and node.op not in _MOVES:
        return False
    key = (node.op, dtypes)
    if key not in _available:
        from ..graph.proto import model_proto

        _available[key] = _C.cpu_has_kernels(model_proto([node], node.outputs).SerializeToString())
    return _available[key]


@functools.cache
def _accepted(op: str, opset: int) -> tuple[list[set[str]], list[set[str]]]:
    """The types that ONNX allows for each input and each output."""
    import onnx.defs

    schema = onnx.defs.get_schema(op, opset)
    return [p.types for p in schema.inputs], [p.types for p in schema.outputs]


def _widenings(g: Builder, node: Node) -> Iterator[tuple[list[Node], Node, list[Node]]]:
    narrow = node.operands[node.op == "Where"].dtype
    accepted_inputs, accepted_outputs = _accepted(node.op, g.opset)
    for wide in (
        [torch.int64] if narrow == torch.uint64 and node.op in _SIGN_BLIND else _WIDER.get(narrow, [])
    ):
        inputs = _retyped(g, node.inputs, accepted_inputs, narrow, wide)
        outputs = _retyped(g, node.outputs, accepted_outputs, narrow, wide)
        before = [_cast(old, new) for old, new in zip(node.inputs, inputs, strict=True) if new is not old]
        after = [_cast(new, old) for old, new in zip(node.outputs, outputs, strict=True) if new is not old]
        if before:
            yield (
                before,
                Node(node.op, inputs, node.attrs, outputs=[v for v in outputs if v is not None]),
                after,
            )


def _retyped(
    g: Builder, values: Sequence[Value | None], accepted: list[set[str]], old: torch.dtype, new: torch.dtype
) -> list[Value | None]:
    """`values`, with a new one for each of dtype `old` whose place in the node accepts `new`."""
    name = f"tensor({'float' if new == torch.float32 else str(new).removeprefix('torch.')})"
    places = [*accepted, *accepted[-1:] * len(values)]
    return [
        g.value(new, value.shape) if value is not None and value.dtype == old and name in types else value
        for value, types in zip(values, places, strict=False)
    ]


def _cast(source: Value | None, result: Value | None) -> Node:
    assert result is not None
    return Node("Cast", [source], {"to": result.dtype}, outputs=[result])
