"""Kernels for pooling and resampling."""

from ...graph.shapes import volume
from ...passes.draft import Draft
from ...primitives.grid_sampling import SampleGrid, SampleGridGradients
from ...primitives.pooling import AveragePool, MaxPool, MaxPoolGradient, PickMaxima
from ...primitives.resampling import Resample
from .kernels import Results, kernel, takes, with_optional_outputs


@takes(MaxPool)
def max_pool(graph: Draft, p: MaxPool) -> Results:
    if not p.x.is_float or volume(p.x.shape[-p.window.dims :]) >= 2**30:  # The kernel's indices have 32 bits.
        return None
    results, attributes = p.results(), p.window.attributes | {"kernel_shape": p.window.kernel}
    inputs = [p.x, graph.g.ints(results[0][1])]
    return with_optional_outputs(kernel("MaxPoolWithIndices", inputs, results, **attributes))


@takes(PickMaxima)
def pick_maxima(graph: Draft, p: PickMaxima) -> Results:
    return kernel("PickMaxima", p.operands, p.results()) if p.planes.is_float else None


@takes(MaxPoolGradient)
def max_pool_gradient(graph: Draft, p: MaxPoolGradient) -> Results:
    return kernel("MaxPoolGradient", [*p.operands, graph.g.ints([p.size])], p.results())


@takes(AveragePool)
def average_pool(graph: Draft, p: AveragePool) -> Results:
    """ORT's AveragePool is several times slower than the sums."""
    return p.by_sums(graph.g)


@takes(Resample)
def resample(graph: Draft, p: Resample) -> Results:
    if not p.x.is_float:
        return None
    inputs = [p.x, p.taps.positions, graph.g.ints([p.taps.size]), *p.operands[2:]]
    return kernel("Resample", inputs, p.results(), dim=p.x.rank + p.dim, transposed=int(p.is_transposed))


def _grid_attributes(p: SampleGrid | SampleGridGradients) -> dict[str, int]:
    return {"mode": p.mode, "padding": p.padding, "align_corners": int(p.align_corners)}


@takes(SampleGrid)
def sample_grid(graph: Draft, p: SampleGrid) -> Results:
    return kernel("SampleGrid", p.operands, p.results(), **_grid_attributes(p))


@takes(SampleGridGradients)
def sample_grid_gradients(graph: Draft, p: SampleGridGradients) -> Results:
    return with_optional_outputs(
        kernel("SampleGridGradients", p.operands, p.results(), **_grid_attributes(p))
    )
