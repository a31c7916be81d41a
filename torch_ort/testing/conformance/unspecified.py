"""Results that PyTorch documents as not unique, reduced to what every valid answer shares."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .case import Case


def _argument(case: Case, position: int, name: str, default: Any) -> Any:
    return case.args[position] if position < len(case.args) else case.kwargs.get(name, default)


def _selection(source: Tensor, indices: Tensor, dim: int) -> dict[str, Tensor]:
    """Among equal elements any index is valid, provided that it is in range and used once."""
    if indices.dim() < source.dim():
        indices = indices.unsqueeze(dim)
    source, indices = torch.atleast_1d(source.detach(), indices)
    inside = indices.clamp(0, max(source.size(dim) - 1, 0))
    return {
        "input at indices": source.gather(dim, inside),
        "index is in range": indices == inside,
        "index is repeated": indices.sort(dim).values.diff(dim=dim) == 0,
    }


def _sort(case: Case, result: Any) -> Any:
    if case.kwargs.get("stable"):
        return result
    values, indices = (None, result) if isinstance(result, Tensor) else result
    return {"values": values, **_selection(case.args[0], indices, _argument(case, 1, "dim", -1))}


def _topk(case: Case, result: Any) -> Any:
    values, indices = result
    dim = _argument(case, 2, "dim", -1)
    if not _argument(case, 4, "sorted", True):
        values, order = values.sort(dim)
        indices = indices.gather(dim, order)
    return {"values": values, **_selection(case.args[0], indices, dim)}


def _one_of_equals(dim_position: int) -> Callable[[Case, Any], Any]:
    def invariants(case: Case, result: Any) -> Any:
        if isinstance(result, Tensor):
            return result
        dim = _argument(case, dim_position, "dim", -1)
        return {"values": result[0], **_selection(case.args[0], result[1], dim)}

    return invariants


def _svd(case: Case, result: Any) -> Any:
    u, s, vh = result
    k = s.size(-1)
    return {"S": s, "U S Vh": u[..., :k] * s.unsqueeze(-2) @ vh[..., :k, :], "Uh U": u.mH @ u}


def _legacy_svd(case: Case, result: Any) -> Any:
    u, s, v = result
    return _svd(case, (u, s, v.mH)) if _argument(case, 2, "compute_uv", True) else result


def _eigh(case: Case, result: Any) -> Any:
    values, q = result
    return {"L": values, "Q L Qh": q * values.unsqueeze(-2) @ q.mH, "Qh Q": q.mH @ q}


def _eig(case: Case, result: Any) -> Any:
    values, v = result
    residual = case.args[0].detach().to(v.dtype) @ v - v * values.unsqueeze(-2)
    return {"L": values, "A V - V L": residual, "norms": torch.linalg.vector_norm(v, dim=-2)}


def _qr(case: Case, result: Any) -> Any:
    q, r = result
    return {"|R|": r.abs(), "Q R": q @ r, "Qh Q": q.mH @ q} if q.dim() > 1 else {"Rh R": r.mH @ r}


# max, min, argmax and argmin are absent on purpose: they are documented to return the first index.
TIES = {
    "sort": _sort,
    "argsort": _sort,
    "msort": lambda _, values: values,
    "topk": _topk,
    "kthvalue": _one_of_equals(2),
    "median": _one_of_equals(1),
    "nanmedian": _one_of_equals(1),
    "mode": _one_of_equals(1),
}

INVARIANTS = {
    **TIES,
    "svd": _legacy_svd,
    "linalg.svd": _svd,
    "linalg.eigh": _eigh,
    "linalg.eig": _eig,
    "qr": _qr,
    "linalg.qr": _qr,
}
