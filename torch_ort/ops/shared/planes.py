"""The arguments and layouts of ops that slide a window over planes."""

from collections.abc import Sequence

from ...graph.shapes import volume
from ...lower import Graph, Int, Value, require, select
from ...primitives.windows import Window


def per_dim(numbers: Sequence[int], dims: int, name: str) -> list[int]:
    """One of `numbers` for each dim, where a single one stands for all."""
    require(
        len(numbers) in (1, dims),
        f"expected {name} to be a single integer value or a list of {dims} values, but got {name}={numbers}",
    )
    return list(numbers) * (dims // len(numbers))


def require_planes(g: Graph, x: Value, dims: int) -> None:
    """Requires channels of `dims` dims each, in a batch or not. Only the batch may be empty."""
    require(
        x.rank in (dims + 1, dims + 2) and volume(x.shape[-dims - 1 :]) != 0,
        f"{g.op_name}: Expected {dims + 1}D or {dims + 2}D (batch mode) tensor with possibly 0 batch size "
        f"and other non-zero dimensions for input, but got: {list(x.shape)}",
    )


def plane_order(g: Graph, x: Value, dims: int) -> list[int] | None:
    """The layout of a result that keeps the memory format of `x`."""
    return g.format_of(x) if x.rank == dims + 2 else None


def pooling_window(
    dims: int, kernel: list[int], stride: list[int], padding: list[int], dilation: list[int]
) -> Window:
    return Window(
        per_dim(kernel, dims, "kernel_size"),
        per_dim(stride or kernel, dims, "stride"),
        per_dim(padding, dims, "padding"),
        per_dim(dilation, dims, "dilation"),
    )


def adaptive_windows(g: Graph, size: Int, count: Int) -> tuple[Value, Value]:
    """A (count, taps) table of positions, and a column with the end of each window, which they may pass."""
    starts = (g.arange(count) * size).unsqueeze(1)
    widest = size // count + select(size % count == 0, 0, 2)
    return starts / count + g.arange(widest), (starts + (size + count - 1)) / count
