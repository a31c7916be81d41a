"""Fits a user's data to the inputs of a loss graph."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
import torch
from onnx import helper
from torch import Tensor

from ..shape_inference import dims_of
from .loader import OrtDataLoader


class Inputs:
    """The features, the label and perhaps the weight of `model`."""

    def __init__(self, model: onnx.ModelProto, weight_name: str, is_weighted: bool) -> None:
        initializers = {tensor.name for tensor in model.graph.initializer}
        inputs = [x for x in model.graph.input if x.name not in initializers]
        self.names = [x.name for x in inputs]
        self._inputs = sorted(inputs, key=lambda x: x.name == weight_name)
        if len(inputs) - (weight_name in self.names) != 2:
            raise RuntimeError(
                f"The model's inputs must be features, label and optionally {weight_name!r} (the "
                f"sample_weight_name), but they are {self.names}. add_loss_output adds the last two."
            )
        if is_weighted != (weight_name in self.names):
            raise RuntimeError(
                f"sample_weight was {'' if is_weighted else 'not '}given, but the model has "
                f"{'no' if is_weighted else 'the'} input {weight_name!r} (the sample_weight_name)."
            )

    def loader(self, X: Any, y: Any, sample_weight: Any, batch_size: int) -> OrtDataLoader:
        """The data in the types and ranks that the graph declares. Missing weights are ones."""
        loader = OrtDataLoader(X, y, sample_weight, batch_size)
        if not len(loader):
            raise ValueError("X has no rows.")
        data = (*loader.data_np, np.ones(len(loader)))
        loader.data_np = tuple(map(_conform, data, self._inputs, ("X", "y", "sample_weight")))
        return loader

    def feeds(self, batch: Sequence[np.ndarray]) -> dict[str, Tensor]:
        return {x.name: torch.from_numpy(array) for x, array in zip(self._inputs, batch, strict=True)}


def _conform(array: np.ndarray, info: onnx.ValueInfoProto, argument: str) -> np.ndarray:
    shape, dims = array.shape, dims_of(info.type)
    if dims is not None:
        if {array.ndim, len(dims)} == {1, 2} and array.size == len(array):
            array = array.reshape([-1, 1][: len(dims)])
        if array.ndim != len(dims) or any(
            isinstance(d, int) and d != n for d, n in zip(dims[1:], array.shape[1:], strict=True)
        ):
            wanted = ["rows", *("any" if d is None else d for d in dims[1:])]
            raise ValueError(
                f"{argument} has the shape {list(shape)}, but the input {info.name!r} takes {wanted}."
            )
    dtype = helper.tensor_dtype_to_np_dtype(info.type.tensor_type.elem_type)
    with np.errstate(invalid="ignore"):
        converted = np.require(array, dtype, ["C_CONTIGUOUS", "WRITEABLE"])
    if dtype.kind in "biu" and not np.array_equal(converted, array):
        raise ValueError(f"{argument} holds values that the input {info.name!r}, of {dtype}, cannot.")
    return converted
