"""Loops over a dim, which a graph unrolls into as many steps as its size has bits."""

from collections.abc import Callable

from ...lower import Int, Value

Combine = Callable[[list[Value], list[Value]], list[Value]]


def bits_for(size: Int) -> int:
    """At least the number of bits in `size`, rounded up so that one graph serves many sizes."""
    bits = 8
    while size >= 1 << bits:
        bits += 4
    return bits


def scan(combine: Combine, values: list[Value], dim: int) -> list[Value]:
    """Each prefix of `values` along `dim`, folded by the associative `combine(earlier, later)`."""
    g, rank, size = values[0].g, values[0].rank, values[0].shape[dim]
    positions = g.arange(size)
    for bit in range(bits_for(size)):
        before = positions - (1 << bit)
        reaches = (before >= 0).reshape([size] + [1] * (rank - dim - 1))
        combined = combine([v.gather(dim, g.op("Max", before, 0)) for v in values], values)
        values = [g.where(reaches, new, old) for new, old in zip(combined, values, strict=True)]
    return values
