"""Saves parameters, and loads them into a model."""

import onnx
from onnx import numpy_helper

from .. import checkpoint
from ..checkpoint import CheckpointError
from ..files import PathLike
from .model import Parameters
from .parameters import parameters_of

_KIND = "onnxblock"
_GROUPS = ("trainable", "non_trainable")


def save_checkpoint(parameters: Parameters | None, path: PathLike) -> None:
    """Writes the pair that `TrainingModel.parameters` returns to one file, atomically."""
    if parameters is None or len(parameters) != 2 or isinstance(parameters[0], onnx.TensorProto):
        raise RuntimeError(
            "save_checkpoint takes the (trainable, non_trainable) pair of TrainingModel.parameters()."
        )
    contents = {
        group: {tensor.name: numpy_helper.to_array(tensor) for tensor in tensors}
        for group, tensors in zip(_GROUPS, parameters, strict=True)
    }
    checkpoint.save(path, _KIND, contents)


def load_checkpoint_to_model(path: PathLike, model: onnx.ModelProto) -> None:
    """Overwrites the parameters among the initializers of `model`: all of them, or on an error none."""
    contents = checkpoint.load(path, _KIND)
    saved = {name: array for group in _GROUPS for name, array in contents[group].items()}
    targets = parameters_of(model.graph)
    if saved and not targets:
        raise CheckpointError(
            "The model has no parameters among its initializers. Load into the model as it was exported: "
            "the training and evaluation graphs take their parameters as inputs."
        )
    if missing := [tensor.name for tensor in targets if tensor.name not in saved]:
        raise CheckpointError(f"{path} lacks the parameters {missing}.")
    loaded = [numpy_helper.from_array(saved[tensor.name], tensor.name) for tensor in targets]
    for old, new in zip(targets, loaded, strict=True):
        if _describe(old) != _describe(new):
            raise CheckpointError(
                f"{old.name!r} is {_describe(new)} in {path}, but {_describe(old)} in the model."
            )
    for old, new in zip(targets, loaded, strict=True):
        old.CopyFrom(new)


def _describe(tensor: onnx.TensorProto) -> str:
    return f"{onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type)} of shape {list(tensor.dims)}"
