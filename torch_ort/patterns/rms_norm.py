"""RMSNorm written out, as language models and `torch.nn.RMSNorm` have it."""

import torch

from ..graph import Value, holds, widened
from ..graph.edit import depends_on
from ..graph.shapes import same
from ..passes.draft import Draft
from ..primitives.norms import RmsNorm
from ..primitives.sums import Sum
from .rewriting import rewrite
from .terms import node, optional


@rewrite(lambda x, rstd, total, count, eps: x * rstd(1 / (total(node(Sum, x * x)) / count + eps).sqrt()))
def rms_norm(
    graph: Draft, y: Value, x: Value, rstd: Value, total: Value, count: Value, eps: Value
) -> dict[Value, Value] | None:
    """A backward pass needs `rstd`, so the one node gives that too."""
    moved, sums = total.made_by("Transpose"), total.source("Transpose").primitive(Sum)
    sums = sums.transposed(moved.attrs["perm"]) if sums and moved else sums
    if sums is None or (sums.axes, sums.keepdim, sums.squares) != ([x.rank - 1], True, False):
        return None
    if x.dtype != torch.float32 or eps.number is None or count.number is None:
        return None
    if not holds(count.number == x.shape[-1]):
        return None
    return dict(zip((y, rstd), RmsNorm(x, eps.number).outputs, strict=True))


@rewrite(lambda weight, rounded, normal: weight * rounded(optional("Cast", normal(node(RmsNorm, ...)))))
def rms_norm_weight(
    graph: Draft, y: Value, weight: Value, rounded: Value, normal: Value
) -> dict[Value, Value] | None:
    found, norm = normal.node, normal.primitive(RmsNorm)
    if found is None or norm is None or norm.weight is not None or widened(y.dtype) != torch.float32:
        return None
    row = [1] * (weight.rank - 1) + [normal.shape[-1]]
    if not 0 < weight.rank <= normal.rank or not same(weight.shape, row) or depends_on(weight, found):
        return None
    vector = weight.source("Transpose").reshape(row[-1:])
    result, rstd, unweighted = RmsNorm(norm.x, norm.eps, vector, y.dtype).outputs
    return {y: result, found.outputs[1]: rstd, rounded: unweighted}
