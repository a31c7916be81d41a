"""Finds and replaces the weights among a model's initializers."""

import copy
import re
from collections.abc import Mapping

import numpy as np
import onnx
from onnx import numpy_helper

from .editing import DTYPES

_MADE_UP = re.compile(r"onnx::.*|val_\d+")
_SIGNATURE = "pkg.torch.export.ExportedProgram.graph_signature"
_FOLDED_FROM = "pkg.onnxscript.optimizer.folded_from"


def is_float(tensor: onnx.TensorProto) -> bool:
    return tensor.data_type in DTYPES and DTYPES[tensor.data_type].is_floating_point


def find_weights(graph: onnx.GraphProto) -> list[onnx.TensorProto]:
    """The floating-point initializers, less the constants that PyTorch's exporters put among them."""
    parameters = _declared_as(graph, "PARAMETER")
    declared, folded = parameters | buffers_of(graph), _folded_from(graph)

    def is_constant(tensor: onnx.TensorProto) -> bool:
        if parameters and (tensor.name in folded or not tensor.dims):
            return True
        # A matrix with a made-up name is a weight that the exporter has transposed.
        return len(tensor.dims) < 2 and _MADE_UP.fullmatch(tensor.name) is not None

    return [t for t in graph.initializer if is_float(t) and (t.name in declared or not is_constant(t))]


def buffers_of(graph: onnx.GraphProto) -> set[str]:
    """The initializers that the model itself says are not to be trained."""
    return _declared_as(graph, "BUFFER|CONSTANT_TENSOR") - _declared_as(graph, "PARAMETER")


def _declared_as(graph: onnx.GraphProto, kinds: str) -> set[str]:
    """The initializers that stem from these `kinds` of tensor in a module, if `torch.export` traced it."""
    signature = "".join(entry.value for entry in graph.metadata_props if entry.key == _SIGNATURE)
    names, folded = set(re.findall(f": (?:{kinds}) target='([^']+)'", signature)), _folded_from(graph)
    return {t.name for t in graph.initializer if t.name in names or names & folded.get(t.name, set())}


def _folded_from(graph: onnx.GraphProto) -> dict[str, set[str]]:
    return {
        info.name: set(re.findall("'([^']+)'", entry.value))
        for info in graph.value_info
        for entry in info.metadata_props
        if entry.key == _FOLDED_FROM
    }


def with_weights(model: onnx.ModelProto, weights: Mapping[str, np.ndarray]) -> onnx.ModelProto:
    """A copy of `model` with new values for some of its initializers."""
    model = copy.deepcopy(model)
    tensors = {tensor.name: tensor for tensor in model.graph.initializer}
    for name, array in weights.items():
        if name not in tensors or tuple(tensors[name].dims) != array.shape:
            raise RuntimeError(f"The model has no initializer {name!r} of the shape {list(array.shape)}.")
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensors[name].data_type)
        tensors[name].CopyFrom(numpy_helper.from_array(array.astype(dtype, copy=False), name))
    return model
