"""Matrix products."""

import math

import torch
from torch import Tensor

from ...lower import Graph, Number, Value, broadcast, composite, lowering, require, wrap_dim
from ...primitives.matrix_products import Linear, batch_product
from ...primitives.sums import total
from ..shared.checks import require_fits, require_not_bool, require_same_dtype

aten = torch.ops.aten

# Below this many multiplications for each matrix, the CPU's baddbmm uses a loop of its own and not BLAS.
_LEAST_FOR_BLAS = 400


def product(g: Graph, a: Value, b: Value, addend: Value | None = None) -> Value:
    """`a @ b + addend` for matrices."""
    shape = (a.shape[0], b.shape[1])
    if a.is_empty or b.is_empty:  # Some providers crash on this.
        return g.full(shape, 0, a.dtype) if addend is None else addend.expand(shape)
    if not a.is_float:
        return a @ b if addend is None else a @ b + addend
    g.weight(b)
    return Linear(a, b, addend).output


def _require_one_dtype(g: Graph, *operands: Value) -> None:
    require_same_dtype(g, *operands)
    require_not_bool(g)


def _scaled(x: Value, factor: Number) -> Value:
    if factor == 1:
        return x
    require_fits(factor, x.dtype)
    return x * factor


def _addend(c: Value, beta: Number) -> Value | None:
    """With `beta` zero, not even a NaN in `c` counts."""
    return None if beta == 0 else _scaled(c, beta)


def _combine(g: Graph, c: Value, beta: Number, value: Value, alpha: Number, by_blas: Number = True) -> Value:
    """With `alpha` zero, BLAS ignores even a NaN in the product. The CPU uses it for float32 and float64."""
    if g.dtype in (torch.float32, torch.float64) and alpha == 0 and by_blas:
        value = g.full(value.shape, 0, value.dtype)
    addend, value = _addend(c, beta), _scaled(value, alpha)
    return value if addend is None else value + addend


def _affine(g: Graph, c: Value, a: Value, b: Value, beta: Number, alpha: Number) -> Value:
    return product(g, a, b, _addend(c, beta)) if alpha == 1 else _combine(g, c, beta, product(g, a, b), alpha)


def _require_expandable(c: Value, *shape: Number) -> None:
    message = f"input of shape {list(c.shape)} cannot be expanded to the product's shape {list(shape)}"
    require(c.rank <= len(shape), message)
    for size, wanted in zip(reversed(c.shape), reversed(shape), strict=False):
        require((size == wanted) | (size == 1), message)


@lowering(aten.mm)
def mm(g: Graph, a: Value, b: Value) -> Value:
    _require_one_dtype(g, a, b)
    return product(g, a, b)


@lowering(aten.addmm)
def addmm(g: Graph, c: Value, a: Value, b: Value, beta: Number, alpha: Number) -> Value:
    _require_one_dtype(g, a, b, c)
    _require_expandable(c, a.shape[0], b.shape[1])
    return _affine(g, c, a, b, beta, alpha)


@lowering(aten._addmm_activation)
def addmm_activation(
    g: Graph, c: Value, a: Value, b: Value, beta: Number, alpha: Number, use_gelu: bool
) -> Value:
    y = addmm(g, c, a, b, beta, alpha)
    return y * 0.5 * (1 + g.op("Erf", y * math.sqrt(0.5))) if use_gelu else g.op("Max", y, 0)


@lowering(aten.bmm)
def bmm(g: Graph, a: Value, b: Value) -> Value:
    _require_one_dtype(g, a, b)
    return batch_product(a, b)


@lowering(aten.baddbmm)
def baddbmm(g: Graph, c: Value, a: Value, b: Value, beta: Number, alpha: Number) -> Value:
    _require_one_dtype(g, a, b, c)
    by_blas = math.prod([*a.shape[1:], b.shape[2]]) >= _LEAST_FOR_BLAS
    return _combine(g, c, beta, batch_product(a, b), alpha, by_blas)


@lowering(aten.addbmm, meta=False)
def addbmm(g: Graph, c: Value, a: Value, b: Value, beta: Number, alpha: Number) -> Value:
    require(a.rank == 3, "batch1 must be a 3D tensor")
    require(b.rank == 3, "batch2 must be a 3D tensor")
    (count, rows, inner), (other_count, other_inner, columns) = a.shape, b.shape
    require(
        count == other_count,
        f"batch1 and batch2 must have same number of batches, got {count} and {other_count}",
    )
    require(
        inner == other_inner,
        f"Incompatible matrix sizes for bmm ({rows}x{inner} and {other_inner}x{columns})",
    )
    _require_one_dtype(g, a, b, c)
    _require_expandable(c, rows, columns)
    return _affine(g, c, a.transpose(0, 1).flatten(1), b.flatten(0, 1), beta, alpha)


@composite(aten.addbmm_)
def addbmm_(c: Tensor, a: Tensor, b: Tensor, beta: float = 1, alpha: float = 1) -> Tensor:
    """Unlike other in-place ops, this one grows a tensor that only broadcasts to the result."""
    result = torch.addbmm(c, a, b, beta=beta, alpha=alpha)
    return c.resize_(result.shape).copy_(result)


def _times_vector(g: Graph, a: Value, v: Value) -> Value:
    return product(g, v.unsqueeze(0), a.transpose()).squeeze(0)


@lowering(aten.mv, meta=False)
def mv(g: Graph, a: Value, v: Value) -> Value:
    require(a.rank == 2 and v.rank == 1, f"vector + matrix @ vector expected, got 1, {a.rank}, {v.rank}")
    require(
        a.shape[1] == v.shape[0], f"size mismatch, got mat ({a.shape[0]}x{a.shape[1]}), vec ({v.shape[0]})"
    )
    _require_one_dtype(g, a, v)
    return _times_vector(g, a, v)


@lowering(aten.addmv)
def addmv(g: Graph, c: Value, a: Value, v: Value, beta: Number, alpha: Number) -> Value:
    _require_one_dtype(g, a, v, c)
    require_fits(beta, g.dtype)
    require_fits(alpha, g.dtype)
    return _combine(g, c, beta, _times_vector(g, a, v), alpha)


@lowering(aten.dot, aten.vdot, meta=False)
def dot(g: Graph, a: Value, b: Value) -> Value:
    require(a.rank == b.rank == 1, f"1D tensors expected, but got {a.rank}D and {b.rank}D tensors")
    _require_one_dtype(g, a, b)
    sizes = f"{a.shape[0]} and {b.shape[0]}"
    require(
        a.shape[0] == b.shape[0], f"inconsistent tensor size, expected equally many elements, but got {sizes}"
    )
    return total(a * b)


@lowering(aten._int_mm, meta=False)
def int_mm(g: Graph, a: Value, b: Value) -> Value:
    require(a.rank == b.rank == 2, f"_int_mm: Expected matrices, but got {a.rank}D and {b.rank}D tensors")
    require(
        a.shape[1] == b.shape[0],
        f"_int_mm: Expected inner sizes to match, but got {a.shape[1]} and {b.shape[0]}",
    )
    require(
        a.dtype in (torch.int8, torch.uint8), f"_int_mm: Expected self to be int8 or uint8, but got {a.dtype}"
    )
    require(b.dtype == torch.int8, f"_int_mm: Expected mat2 to be int8, but got {b.dtype}")
    # MatMulInteger saturates pairs of products on CPUs without VNNI.
    return product(g, a.cast(torch.int32), b.cast(torch.int32))


@lowering(aten.linalg_cross)
def cross(g: Graph, a: Value, b: Value, dim: int) -> Value:
    _require_one_dtype(g, a, b)
    dim, second, third = wrap_dim(dim, a.rank), g.ints([1, 2, 0]), g.ints([2, 0, 1])
    y = a.gather(dim, second) * b.gather(dim, third) - a.gather(dim, third) * b.gather(dim, second)
    return y.expand(broadcast(a.shape, b.shape))
