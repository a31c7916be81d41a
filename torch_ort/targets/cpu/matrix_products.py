"""Matrix products that read their operands as they lie."""

import torch

from ...graph import EditableGraph, Node, Value
from ...graph.shapes import same
from ...passes.draft import Draft
from ...primitives.matrix_products import BatchProduct, Linear, uncover
from .kernels import Results, as_stored, kernel, takes
from .quantized import quantized_product

_CONTRIB = "com.microsoft"
# The orders of a batch's dims that FusedMatMul reads in place, with its flags `trans` and `transBatch`.
_READABLE_ORDERS = {(0, 2, 1): (1, 0), (1, 0, 2): (0, 1), (1, 2, 0): (1, 1)}


@takes(Linear)
def linear(graph: Draft, p: Linear) -> Results:
    """ORT's Gemm is fast only on a packed copy of a weight. Ours reads it in place, in 16 bits too."""
    if (results := quantized_product(graph, p)) is not None:
        return results
    (a, b, *addend), flags = p.as_gemm()
    return kernel("Gemm", [as_stored(a), as_stored(b), *addend], p.results(), **flags)


@takes(BatchProduct)
def batch_product(graph: Draft, p: BatchProduct) -> Results:
    if not p.a.is_float:
        return None
    a, b = p.factors()
    (left, trans_a, batch_a), (right, trans_b, batch_b) = _in_place(a), _in_place(b)
    if left is a and right is b:
        return p.expand(graph.g)
    flags = {"transA": trans_a, "transB": trans_b, "transBatchA": batch_a, "transBatchB": batch_b}
    return graph.g.node("FusedMatMul", [left, right], p.results(), _CONTRIB, **flags)


def _in_place(x: Value) -> tuple[Value, int, int]:
    """What FusedMatMul should read for the batch `x`, and with which flags."""
    x = uncover(x)
    if (node := x.made_by("Transpose")) and (flags := _READABLE_ORDERS.get(tuple(node.attrs["perm"]))):
        if flags[1]:
            return node.operands[0], *flags
        source, trans, trans_batch = _in_place(node.operands[0])
        return source, 1 - trans, trans_batch
    # `matmul` copies a permuted operand to join its batch dims. A copy that keeps rows whole is far cheaper.
    heads = x.source("Reshape")
    node = heads.made_by("Transpose")
    if (
        node
        and heads.rank > 3
        and node.attrs["perm"][-2] == heads.rank - 1
        and same(heads.shape[-2:], x.shape[1:])
    ):
        return heads.transpose().reshape((x.shape[0], x.shape[2], x.shape[1])), 1, 0
    return x, 0, 0


def read_transposed_in_place(graph: EditableGraph) -> None:
    """Turns the Transposes that the products of a user's model read into their flags."""
    for node in graph.each("Gemm", "MatMul"):
        are_matrices = all(v.dtype == torch.float32 and v.has_shape and v.rank > 1 for v in node.operands)
        if node.domain or (node.op == "MatMul" and not are_matrices):
            continue
        inputs, attrs = list(node.inputs), dict(node.attrs)
        for position, flag in enumerate(("transA", "transB")):
            if _swaps_last_dims(operand := node.operands[position]):
                inputs[position], attrs[flag] = operand.source("Transpose"), int(not attrs.get(flag))
        if inputs != node.inputs:
            op, domain = ("Gemm", "") if node.op == "Gemm" else ("FusedMatMul", _CONTRIB)
            graph.take_over(Node(op, inputs, attrs, domain, node.outputs))


def _swaps_last_dims(value: Value) -> bool:
    node = value.made_by("Transpose")
    order = node.attrs.get("perm", []) if node and not node.domain else []
    return order == [*range(len(order) - 2), len(order) - 1, len(order) - 2]
