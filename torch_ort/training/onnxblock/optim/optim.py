"""Gradient clipping and AdamW."""

from collections.abc import Sequence
from typing import Any

import onnx
import torch
from onnx import helper

from ....graph import Value
from ... import updates
from ...editing import DTYPES, Editor
from .. import accessor
from ..model import Block, Model, Parameters

_OPSET_IMPORTS = [helper.make_opsetid("com.microsoft", 1), helper.make_opsetid("", 14)]
"""For callers who start a model by hand."""

_STATE = ("params", "first_order_moments", "second_order_moments")
_UPDATED = tuple(f"updated_{name}" for name in _STATE)


class ClipGradNorm(Block):
    """`torch.nn.utils.clip_grad_norm_`: scales gradients to a joint L2 norm of at most `max_norm`."""

    def __init__(self, max_norm: float) -> None:
        if not max_norm >= 0:
            raise ValueError(f"max_norm must not be negative, and is {max_norm}.")
        self._max_norm = float(max_norm)

    def build(self, *gradient_names: str) -> list[str]:
        if not gradient_names:
            return []
        editor = accessor.edit()
        clipped = updates.clip_by_norm([editor[name] for name in gradient_names], self._max_norm, 1e-6)
        editor.commit(*clipped)
        return [gradient.name for gradient in clipped]


class AdamW(Model):
    """Fills an empty model with one step of Adam, followed by weight decay."""

    def __init__(
        self,
        bias_correction: bool = True,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-6,
        weight_decay: float = 0.0,
        clip_grad: Block | None = None,
    ) -> None:
        alpha, beta = betas
        if not (0 <= alpha < 1 and 0 <= beta < 1 and eps >= 0 and weight_decay >= 0):
            raise ValueError(
                "AdamW needs betas in [0, 1), and eps and weight_decay of at least 0; "
                f"got {betas}, {eps} and {weight_decay}."
            )
        self._settings = updates.Settings(alpha, beta, eps, weight_decay, bias_correction)
        self._clip_grad = clip_grad

    def __call__(self, *args: Any, **kwargs: Any) -> str:
        """Returns the name of the first output, a flag that is always 1."""
        return super().__call__(*args, **kwargs)[0]

    def build(self, parameters: Parameters) -> list[str]:
        trainable = _trainable(parameters)
        names = _add_inputs(accessor.edit(), trainable)
        if self._clip_grad is not None:
            names = self._clip_grad(*names)

        editor = accessor.edit()
        g, dtype = editor.g, DTYPES[trainable[0].data_type]
        sequences = [g.value(dtype, None, name) for name in _STATE]
        states = []
        for position, (tensor, name) in enumerate(zip(trainable, names, strict=True)):
            index = g.scalar(position, torch.int64)
            state = updates.State(*(g.op("SequenceAt", s, index, shape=tensor.dims) for s in sequences))
            states.append(
                updates.adam_after(
                    state, editor[name], editor["learning_rate"], editor["step"], self._settings
                )
            )
        outputs: dict[str, Value] = {"updated_flag": g.ints([1])}
        outputs |= {
            name: g.op("SequenceConstruct", *new) for name, *new in zip(_UPDATED, *states, strict=True)
        }
        editor.set_outputs(outputs)
        return list(outputs)


def _trainable(parameters: Parameters | None) -> list[onnx.TensorProto]:
    if parameters is None or len(parameters) != 2 or isinstance(parameters[0], onnx.TensorProto):
        raise RuntimeError("AdamW takes the (trainable, non_trainable) pair of TrainingModel.parameters().")
    if len({tensor.data_type for tensor in parameters[0]}) != 1:
        raise RuntimeError(
            "AdamW needs at least one trainable parameter, and all of one type, as a sequence holds them."
        )
    return parameters[0]


def _add_inputs(editor: Editor, trainable: Sequence[onnx.TensorProto]) -> list[str]:
    """Returns the names of the gradients."""
    if editor.graph.node or editor.graph.input:
        raise RuntimeError("AdamW fills an empty model: call it inside `with onnxblock.onnx_model():`.")
    editor.add_input("learning_rate", torch.float32, [1])
    editor.add_input("step", torch.int64, [1])
    kind = trainable[0].data_type
    editor.graph.input.extend(helper.make_tensor_sequence_value_info(name, kind, None) for name in _STATE)
    return [editor.add_input(f"{tensor.name}_grad", DTYPES[kind], tensor.dims).name for tensor in trainable]
