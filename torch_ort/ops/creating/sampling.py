"""Random choices of indices."""

import torch

from ...lower import Graph, Int, Out, Value, lowering, require
from ...primitives.ordering import ranking
from ...primitives.random import top_bits
from ...primitives.searching import Bisect
from ..shared.draws import key, uniform

aten = torch.ops.aten


@lowering(aten.randperm.generator, meta=False)
def randperm(g: Graph, n: Int, generator: None, dtype: torch.dtype | None) -> Out:
    dtype = dtype or torch.int64
    require(n >= 0, f"n must be non-negative, got {n}")
    if dtype != torch.int64:
        largest = 2 / torch.finfo(dtype).eps if dtype.is_floating_point else torch.iinfo(dtype).max
        require(n - 1 <= largest, f"n cannot be greater than {int(largest) + 1} for {dtype}")
    return Out(ranking(top_bits(key(g), [n], 63), 0), dtype)


@lowering(aten.multinomial, meta=False)
def multinomial(g: Graph, weights: Value, count: Int, replacement: bool) -> Value:
    require(weights.rank in (1, 2), "prob_dist must be 1 or 2 dim")
    require(
        weights.is_float, f"multinomial only supports floating-point dtypes for input, got: {weights.dtype}"
    )
    require(count > 0, "cannot sample n_sample <= 0 samples")
    *batch, size = weights.shape
    require(
        replacement or count <= size,
        "cannot sample n_sample > prob_dist.size(-1) samples without replacement",
    )
    require(size > 0, "invalid multinomial distribution (sum of probabilities <= 0)")
    if weights.is_empty:
        return g.full((*batch, count), 0, torch.int64)
    rows = weights.reshape([batch[0] if batch else 1, size])
    g.check(
        (rows >= 0) & (rows < torch.inf), "probability tensor contains either `inf`, `nan` or element < 0"
    )
    largest = rows.reduce("ReduceMax", [1], keepdim=True)
    g.check(largest > 0, "invalid multinomial distribution (sum of probabilities <= 0)")
    if replacement or count == 1:
        edges = g.op("CumSum", (rows / largest).cast(torch.float64), g.scalar(1, torch.int64))
        points = uniform(g, (rows.shape[0], count), torch.float64) * edges.narrow(1, size - 1, 1)
        found = Bisect(edges, points, counts_equal=True).output
        return g.op("Min", found, size - 1).reshape((*batch, count))
    # A race of exponential clocks: the order in which they ring is that of draws without replacement.
    waits = -g.op("Max", uniform(g, rows.shape, torch.float64), 2.0**-54).log()
    keys = (rows / largest).cast(torch.float64) / waits
    return ranking(keys, 1, descending=True, count=count).reshape((*batch, count))
