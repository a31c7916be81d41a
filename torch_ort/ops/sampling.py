"""Random choices of indices."""

import torch

from ..lower import Graph, Int, Out, Value, lowering, require
from ._random_bits import top_bits, uniform

aten = torch.ops.aten


def _largest(g: Graph, keys: Value, count: Int) -> Value:
    """The positions of the `count` largest keys of each row, in order."""
    shape = (*keys.shape[:-1], count)
    return g.node("TopK", [keys, g.ints([count])], [(keys.dtype, shape), (torch.int64, shape)], axis=-1)[1]


@lowering(aten.randperm.generator, meta=False)
def randperm(g: Graph, n: Int, generator: None, dtype: torch.dtype | None) -> Out:
    dtype = dtype or torch.int64
    require(n >= 0, f"n must be non-negative, got {n}")
    if dtype != torch.int64:
        largest = 2 / torch.finfo(dtype).eps if dtype.is_floating_point else torch.iinfo(dtype).max
        require(n - 1 <= largest, f"n cannot be greater than {int(largest) + 1} for {dtype}")
    return Out(_largest(g, top_bits(g, [n], 63), n), dtype)


def _search(g: Graph, edges: Value, points: Value) -> Value:
    """For each point, how many of its row's ascending `edges` are at most that point. The last is larger."""
    size, steps = edges.shape[1], 0
    while size > 2**steps:
        steps += 4  # Sizes within a factor of 16 share a graph.
    found = g.full(points.shape, 0, torch.int64)
    for step in reversed(range(steps)):
        probe = g.op("Min", found + (2**step - 1), size - 1)
        edge = g.op("GatherElements", edges, probe, shape=points.shape, axis=1)
        found = g.where(edge <= points, probe + 1, found)
    return g.op("Min", found, size - 1)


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
        return _search(g, edges, points).reshape((*batch, count))
    # A race of exponential clocks: the order in which they ring is that of draws without replacement.
    waits = -g.op("Max", uniform(g, rows.shape, torch.float64), 2.0**-54).log()
    keys = (rows / largest).cast(torch.float64) / waits
    return _largest(g, g.where(keys >= 0, keys, 0), count).reshape((*batch, count))
