"""`x[indices]` and `x[indices] = values`, with tensors of integers and with masks."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from ...graph.shapes import inverse
from ...lower import Graph, Int, Shape, Unsupported, Value, broadcast, composite, lowering, require
from ...primitives.indices import ScatterSlices
from ...primitives.sums import total
from ..shared.indices import INDEX_DTYPES, first_true, in_range, listed, slices_at

aten = torch.ops.aten

_MASK_DTYPES = (torch.bool, torch.uint8)


def _is_mask(index: Value | torch.Tensor | None) -> bool:
    return index is not None and index.dtype in _MASK_DTYPES


def _check_count(rank: int, count: int) -> None:
    require(count <= rank, f"too many indices for tensor of dimension {rank} (got {count})", IndexError)


def _check_mask(shape: Sequence[Int], dim: int, mask: Sequence[Int]) -> None:
    _check_count(len(shape), dim + len(mask))
    for d, size in enumerate(mask):
        require(
            size == shape[dim + d],
            f"The shape of the mask {listed(mask)} at index {d} does not match the shape of the indexed "
            f"tensor {listed(shape)} at index {dim + d}",
            IndexError,
        )


def _without_masks(x: torch.Tensor, indices: Sequence[torch.Tensor | None]) -> list[torch.Tensor | None]:
    """Replaces each mask by the coordinates of its true elements, which waits for its values."""
    integers: list[torch.Tensor | None] = []
    for index in indices:
        if index is not None and _is_mask(index):
            _check_mask(x.shape, len(integers), index.shape)
            integers += index.to(x.device).nonzero().unbind(1)
        else:
            integers.append(index)
    return integers


class _Selection:
    """What integer indices select, as positions along one dim into which the indexed dims are merged."""

    def __init__(self, g: Graph, x: Value, indices: Sequence[Value | None]) -> None:
        _check_count(x.rank, len(indices))
        if any(map(_is_mask, indices)):
            raise Unsupported  # The op's composite turns masks into integers.
        self._g, self._x = g, x
        self._indices = {dim: index for dim, index in enumerate(indices) if index is not None}
        dims = list(self._indices)
        require(len(dims) > 0, "at least one index must be provided", IndexError)
        for index in self._indices.values():
            require(
                index.dtype in INDEX_DTYPES,
                "tensors used as indices must be long, int, byte or bool tensors",
                IndexError,
            )
        # Adjacent indices leave their result in their own place; others move it to the front.
        self.dim = dims[0] if dims[-1] - dims[0] == len(dims) - 1 else 0
        others = [d for d in range(x.rank) if d not in dims]
        self._order = others[: self.dim] + dims + others[self.dim :]
        sizes = [x.shape[d] for d in others]
        self.shape = (*sizes[: self.dim], *self._index_shape(), *sizes[self.dim :])
        self.merged = x.permute(self._order).flatten(self.dim, self.dim + len(dims) - 1)

    def _index_shape(self) -> Shape:
        shapes = [index.shape for index in self._indices.values()]
        try:
            return broadcast(*shapes)
        except RuntimeError:
            message = "shape mismatch: indexing tensors could not be broadcast together with shapes "
            raise IndexError(message + ", ".join(map(listed, shapes))) from None

    def positions(self) -> Value | None:
        """Checked positions along `dim` of `merged`, or None if nothing is selected."""
        if math.prod(self._index_shape()) == 0:
            return None
        if self.merged.is_empty and self.merged.shape[self.dim] > 0:
            return None
        positions = None
        for dim, index in self._indices.items():
            index = in_range(self._g, index, self._x.shape[dim], dim, wrap=True)
            positions = index if positions is None else positions * self._x.shape[dim] + index
        return positions

    def unmerge(self, merged: Value) -> Value:
        return merged.reshape([self._x.shape[d] for d in self._order]).permute(inverse(self._order))


@lowering(aten.index.Tensor, widen=False, meta=False, host=["indices"])
def index(g: Graph, x: Value, indices: list[Value | None]) -> Value:
    selection = _Selection(g, x, indices)
    positions = selection.positions()
    if positions is None:
        return g.full(selection.shape, 0, x.dtype)
    return slices_at(selection.merged, selection.dim, positions)


@composite(aten.index.Tensor)
def index_by_masks(x: torch.Tensor, indices: list[torch.Tensor | None]) -> Any:
    if not any(map(_is_mask, indices)):
        return NotImplemented
    return aten.index.Tensor(x, _without_masks(x, indices))


def _fitted(values: Value, shape: Sequence[Int]) -> Value:
    """`values` with the rank of `shape`, to which it must broadcast."""
    require(
        values.rank <= len(shape)
        and all((m == n) | (m == 1) for m, n in zip(values.shape[::-1], shape[::-1], strict=False)),
        f"shape mismatch: value tensor of shape {listed(values.shape)} cannot be broadcast to indexing "
        f"result of shape {listed(shape)}",
    )
    return values.unsqueeze(*range(len(shape) - values.rank))


def _put_at_integers(
    g: Graph, x: Value, indices: list[Value | None], values: Value, accumulate: bool
) -> Value:
    selection = _Selection(g, x, indices)
    values = _fitted(values, selection.shape)
    positions = selection.positions()
    if positions is None:
        return x
    dim, merged = selection.dim, selection.merged
    shape = [positions.numel if d == dim else n for d, n in enumerate(merged.shape)]
    values = values.expand(selection.shape).reshape(shape)
    positions, reduction = positions.reshape([positions.numel]), "add" if accumulate else None
    return selection.unmerge(ScatterSlices(merged, dim, positions, values, reduction).output)


def _put_under_mask(g: Graph, x: Value, dim: int, mask: Value, values: Value, accumulate: bool) -> Value:
    """Needs no count of the mask on the host: the values either say how many there are, or are all alike."""
    _check_mask(x.shape, dim, mask.shape)
    before, after = x.shape[:dim], x.shape[dim + mask.rank :]
    count = values.shape[-len(after) - 1] if values.rank > len(after) else 1
    values = _fitted(values, (*before, count, *after))
    if x.is_empty:
        return x
    mask = mask.cast(torch.bool).reshape([mask.numel])
    merged = x.reshape([*before, mask.numel, *after])
    if count != 1:
        matches = total(mask).eq(count)
        g.check(matches, "shape mismatch: the mask selects another number of elements than there are values")
        if count == 0:
            return x
        positions, values = (
            g.op("Max", first_true(g, mask, count), 0),
            values.expand([*before, count, *after]),
        )
        return ScatterSlices(merged, dim, positions, values, "add" if accumulate else None).output.reshape(
            x.shape
        )
    if accumulate:
        values = merged | values if x.dtype == torch.bool else merged + values
    return g.where(mask.reshape([mask.numel] + [1] * len(after)), values, merged).reshape(x.shape)


@lowering(aten._index_put_impl_, widen=False, meta=False, host=["indices"])
def index_put_(g: Graph, x: Value, indices: list[Value | None], values: Value, accumulate: bool) -> None:
    dims = [dim for dim, index in enumerate(indices) if index is not None]
    mask = indices[dims[0]] if len(dims) == 1 and _is_mask(indices[dims[0]]) else None
    require(
        values.dtype == x.dtype or (mask is not None and not accumulate and values.numel == 1),
        "Index put requires the source and destination dtypes match, "
        f"got {x.dtype} for the destination and {values.dtype} for the source.",
    )
    dtype = torch.promote_types(x.dtype, torch.float32) if accumulate and x.is_float else x.dtype
    if mask is None:
        g.write(x, _put_at_integers(g, x.cast(dtype), indices, values.cast(dtype), accumulate))
    else:
        g.write(x, _put_under_mask(g, x.cast(dtype), dims[0], mask, values.cast(dtype), accumulate))


@composite(aten._index_put_impl_)
def index_put_by_masks_(x: torch.Tensor, indices: list[torch.Tensor | None], *rest: Any) -> Any:
    if not any(map(_is_mask, indices)):
        return NotImplemented
    return aten._index_put_impl_(x, _without_masks(x, indices), *rest)
