"""Kernels that read and write at indices and at strides."""

import torch

from ...graph import Int, Value, holds
from ...graph.shapes import same, volume
from ...passes.draft import Draft
from ...primitives.indices import GatherSlices, ScatterSlices, TruePositions
from ...primitives.strided import ReadStrided, WriteStrided
from .kernels import Results, as_tables, kernel, takes

_REDUCTIONS = (None, "add", "mul", "max", "min")


def _by_table(index: Value) -> Value:
    return index.reshape([volume(index.shape[:-1]), index.shape[-1]])


def _filler(x: Value) -> Value | None:
    """The scalar that `x` repeats, if it does."""
    source = x.source("Reshape").source("Expand")
    return None if source.rank else source


@takes(GatherSlices)
def gather_slices(graph: Draft, p: GatherSlices) -> Results:
    tables, ((dtype, shape),) = as_tables(p.x, p.dim), p.results()
    result = (dtype, (tables.shape[0], p.index.shape[-1], tables.shape[2]))
    return kernel("GatherRows", [tables, _by_table(p.index)], [result])[0].reshape(shape)


@takes(ScatterSlices)
def scatter_slices(graph: Draft, p: ScatterSlices) -> Results:
    """Rows that are gathered, weighed and summed, such as messages or bags of words, are never stored."""
    is_update = p.x in graph.inputs and graph.inputs[p.x].slot in graph.whole_writes.values()
    is_reducible = p.x.dtype in (torch.float32, torch.int64)
    if p.only_moves and (is_update or not is_reducible):
        return kernel("WriteRows", [p.x, p.source, p.index], p.results(), dim=p.dim)
    if not is_reducible:
        return None
    source, factors = _weighed(graph, p)
    rows, picks = _gathered(source, p.dim)
    start = as_tables(p.x, p.dim)
    inputs = [rows, _by_table(p.index), graph.g.scalar(start.shape[1], torch.int64)]
    inputs += [start if (filler := _filler(p.x)) is None else filler]
    (tables,) = kernel(
        "ScatterRows",
        inputs + [value for value in (picks, factors) if value is not None],
        [(start.dtype, start.shape)],
        reduction=_REDUCTIONS.index(p.reduction),
        picks=int(picks is not None),
        factors=int(factors is not None),
    )
    return tables.reshape(p.x.shape)


def _weighed(graph: Draft, p: ScatterSlices) -> tuple[Value, Value | None]:
    """The source as slices and their factors [count or 1, heads], if the kernel can do the product."""
    product = p.source.made_by("Mul")
    if product and p.reduction == "add" and p.x.is_float and graph.sole_user(p.source):
        for slices, factors in (product.operands, product.operands[::-1]):
            if same(slices.shape, p.source.shape) and (shape := _as_factors(factors, slices, p.dim)):
                return slices, factors.reshape(shape)
    return p.source, None


def _as_factors(factors: Value, slices: Value, dim: int) -> tuple[Int, Int] | None:
    """Their shape as a matrix, if all tables share them, and each stands for consecutive elements."""
    shape, end = (1,) * (slices.rank - factors.rank) + factors.shape, slices.rank
    while end > dim + 1 and holds(shape[end - 1] == 1):
        end -= 1
    if end == slices.rank > dim + 1 or not same(shape[:dim], [1] * dim):
        return None
    heads = shape[dim + 1 : end]
    return (shape[dim], volume(heads)) if same(heads, slices.shape[dim + 1 : end]) else None


def _gathered(source: Value, dim: int) -> tuple[Value, Value | None]:
    """The rows to read, and which one each slice of `source` is, unless they are in order or all alike."""
    rows = as_tables(source, dim)
    tables, _, width = rows.shape
    if (filler := _filler(source)) is not None:
        return filler.expand([tables, 1, width]), None
    gather = source.source("Reshape").made_by("GatherRows")
    if gather and same(gather.outputs[0].shape, rows.shape) and holds(gather.operands[1].shape[0] == 1):
        return gather.operands[0], gather.operands[1]
    return rows, None


@takes(TruePositions)
def true_positions(graph: Draft, p: TruePositions) -> Results:
    return kernel("TruePositions", [p.mask, graph.g.scalar(p.count, torch.int64)], p.results())


@takes(ReadStrided)
def read_strided(graph: Draft, p: ReadStrided) -> Results:
    return kernel("ReadStrided", [p.whole, p.view.words(graph.g)], p.results())


@takes(WriteStrided)
def write_strided(graph: Draft, p: WriteStrided) -> Results:
    inputs = [p.whole]
    for view, value in zip(p.views, p.values, strict=True):
        inputs += [value if (filler := _filler(value)) is None else filler, view.words(graph.g)]
    return kernel("WriteStrided", inputs, p.results())
