"""The gradient of broadcasting."""

from collections.abc import Sequence

import torch

from ...graph import Value
from .. import dynamic
from ..shape_inference import Dims
from .rule import Gradients, Op


def unbroadcast_inputs(op: Op, gradients: Gradients) -> Gradients:
    """Sums the gradients of an elementwise op, each shaped like its output, to the shapes of its inputs."""
    operands = [op.editor.dims(x) for x in op.inputs]
    return [
        None
        if dx is None or not op.needs(i)
        else unbroadcast(op, dx, op[i], operands[:i] + operands[i + 1 :])
        for i, dx in enumerate(gradients)
    ]


def unbroadcast(op: Op, dx: Value, x: Value, others: Sequence[Dims | None]) -> Value:
    """Sums `dx` to the shape of `x`, which was broadcast against operands with the dims `others`."""
    dims = op.editor.dims(x)
    if dims == ():
        return dynamic.total(dx)
    known = [other for other in others if other is not None]
    if dims is None or len(known) < len(others):
        if op.g.opset < 13:
            raise NotImplementedError("before opset 13, the ranks of its operands must be declared")
        return _sum_at_run_time(dx, x)
    rank = max(map(len, [dims, *known]))
    added = rank - len(dims)
    summed, doubtful = list(range(added)), []
    for axis, size in enumerate(dims, added):
        rivals = {other[axis - rank] for other in known if len(other) >= rank - axis} - {1}
        if size == 1 and rivals:
            summed.append(axis)
        elif not isinstance(size, int) and rivals and (size is None or rivals != {size}):
            doubtful.append(axis - added)
    if summed == list(range(added)):
        dx = dynamic.total(dx, summed)
    else:
        dx = dynamic.total(dynamic.total(dx, summed[added:], keepdims=True), summed[:added])
    if doubtful and op.g.opset >= 13:
        return _sum_at_run_time(dx, x, same_rank=True)
    for axis in doubtful:
        # The axes of ReduceSum are fixed here, so the size is split into (copies, size of x).
        sizes = dynamic.shape_of(dx)
        before, after = dynamic.narrow(sizes, [0], 0, axis), dynamic.narrow(sizes, [0], axis + 1, dynamic.END)
        dx = dynamic.total(dynamic.reshape(dx, before, -1, dynamic.shape_of(x, [axis]), after), [axis])
    return dx


def _sum_at_run_time(dx: Value, x: Value, same_rank: bool = False) -> Value:
    g = dx.g
    full, own = dynamic.shape_of(dx), dynamic.shape_of(x)
    if not same_rank:
        added = dynamic.shape_of(full) - dynamic.shape_of(own)
        own = g.concat([g.op("Expand", g.ints([1]), added), own], 0)
    axes = dynamic.reshape(g.op("NonZero", full.ne(own), dtype=torch.int64), -1)
    summed = g.op("ReduceSum", dx, axes, keepdims=1, noop_with_empty_axes=1)
    return summed if same_rank else dynamic.reshape_like(summed, x)
