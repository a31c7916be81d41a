"""Matrix products."""

import torch

from ..lower import Graph, Number, Value, lowering, require

aten = torch.ops.aten


def product(g: Graph, a: Value, b: Value, addend: Value | None = None) -> Value:
    """`a @ b + addend` for matrices. A transposed operand is a flag of Gemm, not a copy."""
    shape = (a.shape[0], b.shape[1])
    if a.shape[1] == 0:  # Some providers crash on this.
        return g.full(shape, 0, a.dtype) if addend is None else addend.expand(shape)
    if not a.is_float:
        return a @ b if addend is None else a @ b + addend
    left, right = a.source("Transpose"), b.source("Transpose")
    g.weight(right)
    operands = [left, right] if addend is None else [left, right, addend]
    return g.op("Gemm", *operands, shape=shape, transA=int(left is not a), transB=int(right is not b))


@lowering(aten.mm)
def mm(g: Graph, a: Value, b: Value) -> Value:
    first, second = g.dtype_of(a), g.dtype_of(b)
    require(first == second, f"expected m1 and m2 to have the same dtype, but got: {first} != {second}")
    return product(g, a, b)


@lowering(aten.addmm)
def addmm(g: Graph, c: Value, a: Value, b: Value, beta: Number, alpha: Number) -> Value:
    addend = None if beta == 0 else c if beta == 1 else c * beta
    if alpha == 1:
        return product(g, a, b, addend)
    scaled = product(g, a, b) * alpha
    return scaled if addend is None else scaled + addend
