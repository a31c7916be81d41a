"""A recording as one standard ONNX model that any runtime can load."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx

from ..graph import hint
from ..graph.proto import ELEMENT_TYPES, model_proto, sources
from .legalize import legalize
from .trace import Recording, Trace


def export(
    recording: tuple[Any, ...], contents: Sequence[bytes | None] | None = None
) -> tuple[onnx.ModelProto, dict[str, Any]]:
    """The model with its sizes and scalars fixed, and its inputs if given the `contents` of each slot."""
    trace = Trace(Recording(*recording), own_kernels=False, addressable=True)
    trace.failed = None
    outputs = trace.outputs()
    nodes = legalize(trace.g, trace.g.nodes_for(outputs))
    for value in (*sources(nodes), *(v for node in nodes for v in node.outputs)):
        value.fix()
    inputs = [value for value in sources(nodes) if value in trace.inputs]
    for prefix, values in (("input", inputs), ("output", outputs)):
        for position, value in enumerate(values):
            value.name = f"{prefix}_{position}"
    feeds = {}
    for value in inputs if contents is not None else ():
        slot, offset = trace.inputs[value]
        dtype, count = onnx.helper.tensor_dtype_to_np_dtype(ELEMENT_TYPES[value.dtype]), int(value.numel)
        data = contents and contents[slot]
        flat = (
            np.frombuffer(data, dtype, count, hint(offset) * dtype.itemsize)
            if data
            else np.zeros(count, dtype)
        )
        feeds[value.name] = flat.reshape([int(n) for n in value.shape])
    return model_proto(nodes, outputs), feeds
