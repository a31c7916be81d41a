"""Lookups in a table of embeddings, and their gradients."""

import torch

from ...lower import Graph, Int, Value, composite, lowering, require
from ..shared.indices import INDEX_DTYPES, sum_rows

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


def sum_into_table(g: Graph, rows: Value, indices: Value, height: Int) -> Value:
    """Sums the matrix `rows` into a table of `height` rows. An index out of range adds nothing."""
    if rows.is_empty or height == 0:
        return g.full((height, rows.shape[1]), 0, rows.dtype)
    return sum_rows(g, rows, indices, height, may_miss=True)


def table_gradient(
    g: Graph, rows: Value, indices: Value, height: Int, padding: Int, by_frequency: bool
) -> Value:
    """The gradient of a table, from that of the `rows` that were looked up at the vector `indices`."""
    indices = indices.cast(torch.int64)
    indices = g.where(indices.eq(padding), -1, indices)
    table = sum_into_table(g, rows, indices, height)
    if not by_frequency:
        return table
    uses = sum_into_table(g, g.full((indices.numel, 1), 1, rows.dtype), indices, height)
    return table / g.op("Max", uses, 1)


@lowering(aten.embedding_dense_backward, meta=False)
def embedding_dense_backward(
    g: Graph, grad: Value, indices: Value, height: Int, padding: Int, by_frequency: bool
) -> Value:
    require(indices.dtype in INDEX_DTYPES, f"Expected 'indices' to be Long or Int, but got {indices.dtype}")
    require(height >= 0, f"Trying to create tensor with negative dimension {height}")
    require(
        grad.rank > 0 and grad.numel == indices.numel * grad.shape[-1],
        "grad_output must have one row for each index",
    )
    rows = grad.reshape([indices.numel, grad.shape[-1]])
    return table_gradient(g, rows, indices.reshape([indices.numel]), height, padding, by_frequency)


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
