"""Turns matrix products around where ORT's CPU kernel is faster that way."""

from collections.abc import Collection, Sequence

import torch

from ..graph import Builder, Node, Value, hint

_FEWEST_ROWS = 8
_LEAST_COLUMNS_PER_ROW = 4


def pack_the_smaller(g: Builder, nodes: Sequence[Node], constants: Collection[Value]) -> list[Node]:
    """Gives `x @ w.T` as `(w @ x.T).T` for a small batch: Gemm repacks its second operand at each run."""
    return [new for node in nodes for new in (_swapped(g, node) if _is_wide(node, constants) else [node])]


def _is_wide(node: Node, constants: Collection[Value]) -> bool:
    if node.op != "Gemm" or node.attrs != {"transA": 0, "transB": 1} or node.operands[1] in constants:
        return False
    rows, columns = map(hint, node.outputs[0].shape)
    return (
        node.outputs[0].dtype == torch.float32 and _FEWEST_ROWS <= rows <= columns // _LEAST_COLUMNS_PER_ROW
    )


def _swapped(g: Builder, node: Node) -> list[Node]:
    (x, weight, *addend), (result,) = node.operands, node.outputs
    transposed = g.value(result.dtype, result.shape[::-1])
    product = g.value(result.dtype, result.shape) if addend else result
    nodes = [
        Node("Gemm", [weight, x], node.attrs, outputs=[transposed]),
        Node("Transpose", [transposed], {"perm": [1, 0]}, outputs=[product]),
    ]
    return [*nodes, Node("Add", [product, *addend], {}, outputs=[result])] if addend else nodes
