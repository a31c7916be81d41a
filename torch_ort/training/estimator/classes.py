"""From a classifier's labels to the columns of its probabilities."""

import contextlib
import json
import reprlib
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from .loader import to_numpy

_KEY = "torch_ort.classes"


def named_classes(graph: onnx.GraphProto) -> list[Any] | None:
    """The labels that a converted classifier predicts, in the order of its columns."""
    tables = {tensor.name: tensor for tensor in graph.initializer}
    for node in reversed(graph.node):
        for attribute in node.attribute:
            if attribute.name.startswith("classlabels_") and (
                labels := helper.get_attribute_value(attribute)
            ):
                return [label.decode() if isinstance(label, bytes) else label for label in labels]
        if node.op_type == "ArrayFeatureExtractor" and node.input[0] in tables:
            return numpy_helper.to_array(tables[node.input[0]]).ravel().tolist()
    return None


def record_classes(model: onnx.ModelProto, classes: Sequence[Any]) -> None:
    others = {entry.key: entry.value for entry in model.metadata_props}
    helper.set_model_props(model, others | {_KEY: json.dumps(list(classes))})


def to_columns(model: onnx.ModelProto, y: Any, y_val: Any) -> tuple[Any, Any]:
    """`y` and `y_val` as the loss takes them. They stay as they are if `model` has no record of classes."""
    classes = next((json.loads(entry.value) for entry in model.metadata_props if entry.key == _KEY), None)
    if classes is None:
        return y, y_val
    columns = list(range(len(classes)))
    try:
        found = _positions(y, "y", classes)
    except ValueError as error:
        try:
            found = _positions(y, "y", columns)
        except ValueError:
            raise error from None
        warnings.warn(f"{error} All labels are therefore read as positions in that list.", stacklevel=3)
        classes = columns
    return found, None if y_val is None else _positions(y_val, "y_val", classes)


def _positions(data: Any, argument: str, classes: Sequence[Any]) -> np.ndarray:
    labels = to_numpy(data, argument)
    if labels.dtype.kind not in "biuf" and not isinstance(classes[0], str):
        with contextlib.suppress(TypeError, ValueError):  # Numbers, read from a file as text.
            labels = labels.astype(np.float64)
    positions, flat = {label: n for n, label in enumerate(classes)}, labels.ravel().tolist()
    if unknown := [label for label in dict.fromkeys(flat) if label not in positions]:
        raise ValueError(
            f"{argument} holds values that are no class of the model: {reprlib.repr(unknown)}. "
            f"Its classes are {reprlib.repr(classes)}."
        )
    return np.array([positions[label] for label in flat], np.int64).reshape(labels.shape)
