"""Where the windows of pooling lie."""

from ..lower import Graph, Int, Value, select
from ._windows import Window, per_dim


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
