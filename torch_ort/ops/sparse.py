"""What sparse COO tensors compute, as ops on their indices and values (see csrc/record/sparse.cpp)."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..lower import composite, on_sparse, require
from .refusals import refuse_compressed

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


def _require_same_device(*tensors: Tensor) -> None:
    devices = " and ".join(sorted({str(x.device) for x in tensors}))
    require(" " not in devices, f"Expected all tensors to be on the same device, but found {devices}!")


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
    if layout not in (None, torch.sparse_coo):
        refuse_compressed()
    return to_sparse_dims(x, x.dim() - (dense_dim or 0)) if blocksize is None else NotImplemented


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
    if x.shape != mask.shape or not mask.is_sparse:
        return NotImplemented
    if x.is_sparse and not (x._nnz() and x.sparse_dim() == mask.sparse_dim() > 0):
        return NotImplemented
    _require_same_device(x, mask)
    values = _look_up(x.coalesce(), mask) if x.is_sparse else _gather(x, mask._indices())
    return _sparse(mask._indices().clone(), values, x.shape, mask.is_coalesced())


@on_sparse(aten.add.out)
def add(a: Tensor, b: Tensor, *, alpha: Any, out: Tensor) -> Tensor:
    if not _is_sparse(b) or not isinstance(a, Tensor) or a.shape != b.shape or not b.sparse_dim():
        return NotImplemented
    if a.is_sparse != out.is_sparse or (a.is_sparse and a.sparse_dim() != b.sparse_dim()):
        return NotImplemented
    _require_same_device(a, b, out)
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
    if not _is_sparse(x) or _is_sparse(factor) or not out.is_sparse:
        return NotImplemented
    if isinstance(factor, Tensor) and factor.dim():
        if torch.broadcast_shapes(x.shape, factor.shape) != x.shape:
            return NotImplemented
        _require_same_device(x, factor)
        factor = _gather(factor.expand(x.shape), x._indices())
    return _write(out, _sparse(x._indices(), x._values() * factor, x.shape, x.is_coalesced()))


def _product(sparse: Tensor, dense: Tensor) -> Tensor:
    rows, columns = sparse._indices()
    weighed = dense.index_select(0, columns) * sparse._values()[:, None]
    return dense.new_zeros(len(sparse), dense.shape[1]).index_add_(0, rows, weighed)


@on_sparse(aten.addmm)
def addmm(bias: Tensor, a: Tensor, b: Tensor, *, beta: Any, alpha: Any) -> Tensor:
    if bias.is_sparse or a.is_sparse == b.is_sparse or not bias.dtype == a.dtype == b.dtype:
        return NotImplemented
    if (a if a.is_sparse else b).dense_dim() or not a.dim() == b.dim() == 2 or a.shape[1] != b.shape[0]:
        return NotImplemented
    _require_same_device(bias, a, b)
    result = _product(a, b) if a.is_sparse else _product(b.t(), a.t()).t().contiguous()
    result = result if alpha == 1 else result * alpha
    return result if beta == 0 else result.add_(bias, alpha=beta)


@on_sparse(aten.addmm.out)
def addmm_out(*operands: Tensor, out: Tensor, **factors: Any) -> Tensor:
    result = NotImplemented if out.is_sparse else addmm(*operands, **factors)
    return result if result is NotImplemented else _write(out, result)
