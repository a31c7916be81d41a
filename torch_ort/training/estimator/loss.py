"""Gives a model the loss that `OrtGradientOptimizer` needs."""

import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import torch
from onnx import numpy_helper

from ...graph import Value
from .. import dynamic, losses
from ..editing import DTYPES, Editor
from ..session import edit_copy
from ..weights import is_float
from .classes import named_classes, record_classes

_SETTINGS: dict[str, dict[str, float]] = {
    **{name: {} for name in ("squared_error", "l2", "absolute_error", "l1")},
    "elastic": {"l1_weight": 0.5, "l2_weight": 0.5},
    "log": {"eps": 1e-6},
}


def get_train_initializer(onx: onnx.ModelProto) -> dict[str, tuple[np.ndarray, onnx.TensorProto]]:
    """The floating-point initializers by name, each as an array and as it is in the model."""
    return {t.name: (numpy_helper.to_array(t), t) for t in onx.graph.initializer if is_float(t)}


def add_loss_output(
    onx: onnx.ModelProto,
    score_name: str = "squared_error",
    loss_name: str = "loss",
    label_name: str = "label",
    weight_name: str | None = None,
    penalty: Mapping[str, float | Mapping[str, float]] | None = None,
    output_index: int | str | None = None,
    **kwargs: float,
) -> onnx.ModelProto:
    """A copy of `onx` that also takes labels, and returns the loss as `[1, 1]`, then the prediction.

    Args:
        score_name: "squared_error" or "l2", "absolute_error" or "l1", and "elastic" sum over the rows.
            "log" is the mean of -ln p[label], for a prediction that holds probabilities.
        weight_name: Adds an input of this name, with a weight for each row.
        penalty: `{initializer: {"l1": a, "l2": b}}`, or a bare number for "l2".
        output_index: The position or name of the prediction, if the model has several outputs.
        kwargs: `l1_weight` and `l2_weight` for "elastic", `eps` for "log".
    """
    if score_name not in _SETTINGS:
        raise NotImplementedError(f"There is no score {score_name!r}; choose from {', '.join(_SETTINGS)}.")
    if unknown := sorted(kwargs.keys() - _SETTINGS[score_name].keys()):
        raise TypeError(f"The score {score_name!r} takes no {', '.join(unknown)}.")
    settings = _SETTINGS[score_name] | {key: value for key, value in kwargs.items() if value is not None}

    # The other outputs go first: that of a classifier is itself named "label".
    editor = edit_copy(onx)
    name = _chosen_output(onx, output_index)
    editor.set_outputs({name: name})
    editor.prune(keep_inputs=_data_inputs(onx))
    editor = Editor(editor.model)
    dtype = DTYPES.get(editor.type(name).tensor_type.elem_type)
    if dtype is None or not dtype.is_floating_point:
        raise ValueError(
            f"The output {name!r} is not a tensor of floats. Choose another with output_index; skl2onnx "
            "gives a classifier's probabilities as one with options={'zipmap': False}."
        )
    prediction = editor[name]
    rank = editor.rank(prediction)
    dims = editor.dims(prediction) or ()

    if score_name == "log":
        if rank != 2 or dims[1] == 1:
            raise ValueError(
                f"The score 'log' needs a column of probabilities per class; {name!r} is {dims}."
            )
        if classes := _classes(onx.graph, dims[1]):
            record_classes(editor.model, classes)
        rows = losses.log_loss(
            prediction, editor.add_input(label_name, torch.int64, [dims[0], 1]), **settings
        )
    else:
        rows = _regression_loss(
            prediction - editor.add_input(label_name, prediction.dtype, dims), score_name, settings
        )
    if weight_name is not None:
        weight = editor.add_input(weight_name, prediction.dtype, dims[:1])
        rows = rows * (dynamic.unsqueeze(weight, range(1, rank)) if rank > 1 else weight)
    loss = dynamic.mean(rows) if score_name == "log" else dynamic.total(rows)
    for penalised, strengths in (penalty or {}).items():
        loss = loss + _penalty(editor, penalised, strengths).cast(loss.dtype)
    editor.set_outputs({loss_name: loss.reshape((1, 1)), name: name})
    return editor.model


def _data_inputs(model: onnx.ModelProto) -> set[str]:
    return {x.name for x in model.graph.input} - {t.name for t in model.graph.initializer}


def _chosen_output(model: onnx.ModelProto, index: Any) -> str:
    names = [output.name for output in model.graph.output]
    if index is None and len(names) == 1:
        return names[0]
    if isinstance(index, numbers.Integral) and -len(names) <= int(index) < len(names):
        return names[int(index)]
    if index not in names:
        raise ValueError(f"output_index must be the position or name of one of {names}, not {index!r}.")
    return index


def _classes(graph: onnx.GraphProto, columns: int | str | None) -> Sequence[Any] | None:
    named = named_classes(graph)
    if isinstance(columns, int) and len(named or ()) != columns:
        return range(columns)
    return named


def _regression_loss(error: Value, score_name: str, settings: Mapping[str, float]) -> Value:
    if score_name == "elastic":
        return losses.elastic(error, **settings)
    return losses.squared(error) if score_name in ("squared_error", "l2") else losses.absolute(error)


def _penalty(editor: Editor, name: str, strengths: float | Mapping[str, float]) -> Value:
    if name not in (known := [t.name for t in editor.graph.initializer if is_float(t)]):
        raise ValueError(f"penalty names {name!r}, but the model's weights are {known}.")
    if not isinstance(strengths, Mapping):
        strengths = {"l2": strengths}
    if not strengths.keys() <= {"l1", "l2"}:
        raise ValueError(f"The penalty on {name!r} can have 'l1' and 'l2', not {list(strengths)}.")
    return dynamic.total(losses.elastic(editor[name], strengths.get("l1", 0.0), strengths.get("l2", 0.0)))
