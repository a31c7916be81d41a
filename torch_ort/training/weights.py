"""Finds and replaces the weights among a model's initializers."""

import copy
import re
from collections.abc import Mapping

import numpy as np
import onnx
from onnx import numpy_helper

from .editing import DTYPES

_GENERATED = re.compile(r"onnx::.*|val_\d+|scalar_tensor\w*")


def is_float(tensor: onnx.TensorProto) -> bool:
    return tensor.data_type in DTYPES and DTYPES[tensor.data_type].is_floating_point


def is_weight(tensor: onnx.TensorProto) -> bool:
    """PyTorch's exporters make up names for constants, but also for the matrices that they transpose."""
    return is_float(tensor) and (len(tensor.dims) > 1 or not _GENERATED.fullmatch(tensor.name))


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
