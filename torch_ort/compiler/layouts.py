"""Takes the Transposes of channels_last out from between the layers of a convolutional network."""

from collections.abc import Collection, Sequence

from ..graph import Builder, Node, Value
from ..graph.builder import prune
from ..graph.shapes import same

CHANNELS_LAST, CHANNELS_FIRST = [0, 2, 3, 1], [0, 3, 1, 2]


def keep_channels_first(g: Builder, nodes: Sequence[Node], outputs: Collection[Value]) -> list[Node]:
    """Moves the nodes that can join a convolution ahead of its Transpose, which the next one then undoes."""
    sources: dict[Value, Value] = {}
    undone: dict[Value | None, Value] = {}
    result = []
    for node in nodes:
        node.inputs = [undone.get(v, v) for v in node.inputs]
        out = node.outputs[0]
        if node.op in ("Relu", "Clip", "Add") and _reads_only(node, sources):
            sources[out] = inner = g.value(out.dtype, [out.shape[d] for d in CHANNELS_FIRST])
            inner.node = Node(node.op, [sources.get(v, v) for v in node.operands], {}, outputs=[inner])
            out.node = node = Node("Transpose", [inner], {"perm": CHANNELS_LAST}, outputs=[out])
            result.append(inner.node)
        elif node.op == "Transpose" and node.attrs["perm"] == CHANNELS_LAST:
            sources[out] = node.operands[0]
        elif node.op == "Transpose" and node.attrs["perm"] == CHANNELS_FIRST and node.operands[0] in sources:
            undone[out] = sources[node.operands[0]]
        result.append(node)
    return prune(result, outputs)


def _reads_only(node: Node, transposed: Collection[Value]) -> bool:
    shape = node.outputs[0].shape
    return len(shape) == len(CHANNELS_LAST) and all(
        v is not None and (not v.rank or (v in transposed and same(v.shape, shape))) for v in node.inputs
    )
