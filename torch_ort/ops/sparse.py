"""What sparse tensors compute, as ops on their indices and values (see csrc/record/sparse.cpp)."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..lower import composite, on_sparse, require

aten = torch.ops.aten


def _sparse(indices: Tensor, values: Tensor, size: Sequence[int], is_coalesced: bool) -> Tensor:
    return aten._sparse_coo_tensor_unsafe(
        indices,
        values,
        size,
        dtype=values.dtype,
        layout=torch.sparse_coo,
        device=values.device,
        is_coalesced=is_coalesced,
    )


def _is_sparse(x: object) -> bool:
    return isinstance(x, Tensor) and x.is_sparse


def _are_dense_or_coo(*operands: object) -> bool:
    return all(x.layout in (torch.strided, torch.sparse_coo) for x in operands if isinstance(x, Tensor))


def _as_coo(x: Tensor) -> Tensor:
    """A matrix with compressed rows or columns. Any other tensor stays as it is."""
    return x.to_sparse_coo() if x.layout in (torch.sparse_csr, torch.sparse_csc) and x.dim() == 2 else x


def _write(out: Tensor, result: Tensor) -> Tensor:
    require(
        torch.can_cast(result.dtype, out.dtype),
        f"result type {result.dtype} can't be cast to the desired output type {out.dtype}",
    )
    return aten._copy_from_and_resize(result, out)


def _gather(dense: Tensor, indices: Tensor) -> Tensor:
    return dense[tuple(indices)] if len(indices) else dense.expand(indices.shape[1], *dense.shape).clone()


@composite(aten._to_sparse.sparse_dim)
def to_sparse_dims(x: Tensor, sparse_dim: int) -> Tensor:
    if not 0 < sparse_dim <= x.dim():
        return NotImplemented
    is_kept = x != 0
    indices = (is_kept if sparse_dim == x.dim() else is_kept.flatten(sparse_dim).any(-1)).nonzero().t()
    return _sparse(indices.contiguous(), _gather(x, indices), x.shape, is_coalesced=True)


@composite(aten._to_sparse)
def to_sparse(x: Tensor, *, layout: torch.layout | None, blocksize: Any, dense_dim: int | None) -> Tensor:
    is_coo = layout in (None, torch.sparse_coo) and blocksize is None
    return to_sparse_dims(x, x.dim() - (dense_dim or 0)) if is_coo else NotImplemented


@on_sparse(aten._to_sparse)
def to_layout(x: Tensor, *, layout: torch.layout | None, blocksize: Any, dense_dim: int | None) -> Tensor:
    if blocksize is not None or dense_dim is not None:
        return NotImplemented
    if layout in (None, torch.sparse_coo):
        return aten._to_sparse.sparse_dim(x, 2)
    return x.to_sparse_csr() if layout == torch.sparse_csr else NotImplemented


@composite(aten._convert_indices_from_coo_to_csr)
def starts_of_rows(rows: Tensor, size: int, *, out_int32: bool) -> Tensor:
    numbers = torch.arange(size + 1, dtype=rows.dtype, device=rows.device)
    return torch.searchsorted(rows.contiguous(), numbers, out_int32=out_int32)


@composite(aten._convert_indices_from_csr_to_coo)
def rows_and_columns(starts: Tensor, columns: Tensor, *, out_int32: bool, transpose: bool) -> Tensor:
    if starts.dim() != 1:
        return NotImplemented
    entries = torch.arange(len(columns), dtype=starts.dtype, device=starts.device)
    rows = torch.searchsorted(starts[1:].contiguous(), entries, right=True, out_int32=out_int32)
    return torch.stack([rows, columns.to(rows.dtype)][:: -1 if transpose else 1])


def _places(x: Tensor) -> Tensor:
    """A number for each entry, which grows in the order of a coalesced tensor."""
    places, *rows = x._indices()
    for size, row in zip(x.shape[1:], rows, strict=False):
        places = places * size + row
    return places


@on_sparse(aten._coalesce)
def coalesce(x: Tensor) -> Tensor:
    indices, values = x._indices(), x._values()
    if x._nnz() < 2:
        return _sparse(indices.clone(), values.clone(), x.shape, is_coalesced=True)
    if not x.sparse_dim():
        return NotImplemented
    distinct, groups = torch.unique(_places(x), return_inverse=True)
    sums = values.new_zeros(len(distinct), *values.shape[1:]).index_add_(0, groups, values)
    kept = indices.new_zeros(len(indices), len(distinct)).index_copy_(1, groups, indices)
    return _sparse(kept, sums, x.shape, is_coalesced=True)


def _look_up(x: Tensor, mask: Tensor) -> Tensor:
    """The values of a coalesced tensor at the entries of `mask`."""
    own, wanted = _places(x), _places(mask)
    nearest = torch.searchsorted(own, wanted).clamp_(max=x._nnz() - 1)
    is_missing = (own[nearest] != wanted).view(-1, *[1] * x.dense_dim())
    return x._values()[nearest].masked_fill_(is_missing, 0)


@on_sparse(aten.sparse_mask)
def sparse_mask(x: Tensor, mask: Tensor) -> Tensor:
    if x.shape != mask.shape or not mask.is_sparse or not _are_dense_or_coo(x):
        return NotImplemented
    if x.is_sparse and not (x._nnz() and x.sparse_dim() == mask.sparse_dim() > 0):
        return NotImplemented
    values = _look_up(x.coalesce(), mask) if x.is_sparse else _gather(x, mask._indices())
    return _sparse(mask._indices().clone(), values, x.shape, mask.is_coalesced())


@on_sparse(aten.add.out)
def add(a: Tensor, b: Tensor, *, alpha: Any, out: Tensor) -> Tensor:
    if not isinstance(a, Tensor) or not isinstance(b, Tensor) or not _are_dense_or_coo(a, out):
        return NotImplemented
    if not (b := b if a.is_sparse else _as_coo(b)).is_sparse or a.shape != b.shape or not b.sparse_dim():
        return NotImplemented
    if a.is_sparse != out.is_sparse or (a.is_sparse and a.sparse_dim() != b.sparse_dim()):
        return NotImplemented
    dtype = torch.promote_types(a.dtype, b.dtype)
    indices, values = b._indices(), b._values().to(dtype)
    values = values if alpha == 1 else torch.add(torch.zeros_like(values), values, alpha=alpha)
    if a.is_sparse:
        indices, values = torch.cat([a._indices(), indices], 1), torch.cat([a._values(), values])
        both = _sparse(indices, values, a.shape, is_coalesced=False)
        # A sum that is added to again and again, as a momentum is, must not grow without end.
        is_merged = (a.is_coalesced() and b.is_coalesced()) or values.numel() > 2 * a.numel()
        return _write(out, both.coalesce() if is_merged else both)
    total = a if a is out and a.dtype == dtype else a.to(dtype, copy=True)
    if len(indices) == 1:
        total.index_add_(0, indices[0], values)
    else:
        total.index_put_(tuple(indices), values, accumulate=True)
    return out if total is out else _write(out, total)


@on_sparse(aten.mul.out)
def multiply(a: Any, b: Any, *, out: Tensor) -> Tensor:
    x, factor = (a, b) if _is_sparse(a) else (b, a)
    if not _is_sparse(x) or _is_sparse(factor) or not out.is_sparse or not _are_dense_or_coo(factor):
        return NotImplemented
    if isinstance(factor, Tensor) and factor.dim():
        if torch.broadcast_shapes(x.shape, factor.shape) != x.shape:
            return NotImplemented
        factor = _gather(factor.expand(x.shape), x._indices())
    return _write(out, _sparse(x._indices(), x._values() * factor, x.shape, x.is_coalesced()))


def _terms(sparse: Tensor, dense: Tensor) -> tuple[Tensor, Tensor]:
    """Each entry's row, and what it brings to that row of the product."""
    rows, columns = sparse._indices()
    return rows, dense.index_select(0, columns) * sparse._values()[:, None]


def _product(sparse: Tensor, dense: Tensor) -> Tensor:
    return dense.new_zeros(len(sparse), dense.shape[1]).index_add_(0, *_terms(sparse, dense))


@on_sparse(aten._sparse_mm_reduce_impl)
def reduced_product(a: Tensor, b: Tensor, how: str) -> tuple[Tensor, Tensor]:
    """The second result is the entry that each extreme came from. In a fallback, `cpu` would leave it out."""
    how = {"max": "amax", "min": "amin"}.get(how, how)
    is_usual = (a.layout, b.layout, a.dim(), b.dim(), a.dtype) == (
        torch.sparse_csr,
        torch.strided,
        2,
        2,
        b.dtype,
    )
    if not is_usual or a.shape[1] != len(b) or how not in ("sum", "mean", "amax", "amin"):
        return NotImplemented
    (rows, terms), count, chosen = _terms(_as_coo(a), b), a._nnz(), a.col_indices().new_empty(0)
    result = b.new_zeros(len(a), b.shape[1])
    if how == "sum":
        return result.index_add_(0, rows, terms), chosen
    result.index_reduce_(0, rows, terms, how, include_self=False)
    if how != "mean":
        entries = torch.arange(count, device=b.device)[:, None].where(
            (terms == result[rows]) | terms.isnan(), count
        )
        chosen = (
            entries.new_full(result.shape, count).index_reduce_(0, rows, entries, "amin").to(chosen.dtype)
        )
    return result, chosen


@on_sparse(aten.addmm)
def addmm(bias: Tensor, a: Tensor, b: Tensor, *, beta: Any, alpha: Any) -> Tensor:
    if bias.layout != torch.strided or [a.layout, b.layout].count(torch.strided) != 1:
        return NotImplemented
    a, b = _as_coo(a), _as_coo(b)
    if not _are_dense_or_coo(a, b) or not bias.dtype == a.dtype == b.dtype:
        return NotImplemented
    if (a if a.is_sparse else b).dense_dim() or not a.dim() == b.dim() == 2 or a.shape[1] != b.shape[0]:
        return NotImplemented
    result = _product(a, b) if a.is_sparse else _product(b.t(), a.t()).t().contiguous()
    result = result if alpha == 1 else result * alpha
    return result if beta == 0 else result.add_(bias, alpha=beta)


@on_sparse(aten.mm)
def mm(a: Tensor, b: Tensor) -> Tensor:
    return addmm(torch.empty((), dtype=a.dtype, device=a.device), a, b, beta=0, alpha=1)


@on_sparse(aten.addmm.out)
def addmm_out(*operands: Tensor, out: Tensor, **factors: Any) -> Tensor:
    result = addmm(*operands, **factors) if out.layout == torch.strided else NotImplemented
    return result if result is NotImplemented else _write(out, result)
