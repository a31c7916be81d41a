"""Lookups in a table of embeddings, and their gradients."""

import torch

from ..lower import Graph, Int, Number, Value, composite, lowering, require, smax
from ._indices import INDEX_DTYPES, sum_rows

aten = torch.ops.aten


def check_table(weight: Value | torch.Tensor, indices: Value | torch.Tensor) -> None:
    require(len(weight.shape) == 2, "'weight' must be 2-D")
    require(
        indices.dtype in INDEX_DTYPES,
        "Expected tensor for argument #1 'indices' to have one of the following scalar types: Long, Int; "
        f"but got {indices.dtype} instead",
    )


@lowering(aten.embedding, widen=False, meta=False)
def embedding(g: Graph, weight: Value, indices: Value) -> Value:
    check_table(weight, indices)
    if indices.is_empty:
        return g.full((*indices.shape, weight.shape[1]), 0, weight.dtype)
    require(weight.shape[0] > 0, "index out of range in self", IndexError)
    return weight.gather(0, g.checked_index(indices, weight.shape[0], "index out of range in self"))


def table_gradient(
    g: Graph, rows: Value, indices: Value, count: Int, padding: Int, by_frequency: bool
) -> Value:
    """Sums `rows` into a table of `count` rows. Indices that are `padding` or out of range add nothing."""
    if rows.is_empty or count == 0:
        return g.full((count, rows.shape[1]), 0, rows.dtype)
    indices = indices.cast(torch.int64)
    safe = g.op("Clip", indices, 0, smax(count - 1, 0))
    if by_frequency:
        uses = sum_rows(g, safe.eq(indices).cast(rows.dtype), safe, count)
        rows = rows / uses.gather(0, safe).unsqueeze(1)
    counted = (safe.eq(indices) & indices.ne(padding)).unsqueeze(1)
    return sum_rows(g, g.where(counted, rows, 0), safe, count)


@lowering(aten.embedding_dense_backward, meta=False)
def embedding_dense_backward(
    g: Graph, grad: Value, indices: Value, count: Int, padding: Int, by_frequency: bool
) -> Value:
    require(indices.dtype in INDEX_DTYPES, f"Expected 'indices' to be Long or Int, but got {indices.dtype}")
    require(count >= 0, f"Trying to create tensor with negative dimension {count}")
    require(
        grad.rank > 0 and grad.numel == indices.numel * grad.shape[-1],
        "grad_output must have one row for each index",
    )
    rows = grad.reshape([indices.numel, grad.shape[-1]])
    return table_gradient(g, rows, indices.reshape([indices.numel]), count, padding, by_frequency)


@composite(aten.embedding_renorm_)
def embedding_renorm_(
    weight: torch.Tensor, indices: torch.Tensor, max_norm: float, norm_type: float
) -> torch.Tensor:
    check_table(weight, indices)
    indices = indices.flatten()
    rows = weight[indices]
    norms = torch.linalg.vector_norm(rows, norm_type, dim=1, keepdim=True)
    return weight.index_put_(
        (indices,), torch.where(norms > max_norm, rows * (max_norm / (norms + 1e-7)), rows)
    )
