"""Blocks that compare a prediction with a target, which they add to the graph's inputs."""

import abc
from collections.abc import Sequence

import torch
from numpy.typing import ArrayLike

from ...graph import Value
from .. import losses
from ..editing import Editor
from . import accessor
from .model import Block


class _Loss(Block):
    def __init__(self, reduction: str = "mean") -> None:
        if reduction not in losses.REDUCTIONS:
            raise RuntimeError(f"Reduction {reduction!r} is not supported: use 'mean', 'sum' or 'none'.")
        self._reduction = reduction


class _ElementwiseLoss(_Loss):
    @abc.abstractmethod
    def _losses(self, prediction: Value, target: Value) -> Value: ...

    def build(self, loss_input_name: str, target_name: str = "target") -> str:
        editor = accessor.edit()
        prediction = _prediction(editor, loss_input_name)
        target = _target(editor, target_name, prediction.dtype, editor.dims(prediction))
        loss = losses.REDUCTIONS[self._reduction](self._losses(prediction, target.cast(prediction.dtype)))
        editor.commit(loss)
        return loss.name


class MSELoss(_ElementwiseLoss):
    """`torch.nn.MSELoss`."""

    def _losses(self, prediction: Value, target: Value) -> Value:
        return losses.squared(prediction - target)


class L1Loss(_ElementwiseLoss):
    """`torch.nn.L1Loss`."""

    def _losses(self, prediction: Value, target: Value) -> Value:
        return losses.absolute(prediction - target)


class BCEWithLogitsLoss(_ElementwiseLoss):
    """`torch.nn.BCEWithLogitsLoss`."""

    def __init__(
        self, weight: ArrayLike | None = None, reduction: str = "mean", pos_weight: ArrayLike | None = None
    ) -> None:
        super().__init__(reduction)
        self._weight, self._pos_weight = weight, pos_weight

    def _losses(self, prediction: Value, target: Value) -> Value:
        weight, pos_weight = _constant(self._weight, prediction), _constant(self._pos_weight, prediction)
        each = losses.binary_cross_entropy_with_logits(prediction, target, pos_weight)
        return each if weight is None else each * weight


class CrossEntropyLoss(_Loss):
    """`torch.nn.CrossEntropyLoss`, with int32 class indices as labels."""

    def __init__(
        self, weight: ArrayLike | None = None, reduction: str = "mean", ignore_index: int | None = None
    ) -> None:
        super().__init__(reduction)
        self._weight, self._ignore_index = weight, ignore_index

    def build(self, scores_input_name: str, labels_name: str = "labels") -> str:
        editor = accessor.edit()
        scores = _prediction(editor, scores_input_name)
        dims, weight = editor.dims(scores) or (), _constant(self._weight, scores)
        if len(dims) < 2:
            raise RuntimeError(
                f"CrossEntropyLoss needs scores of shape [batch, classes, ...], not {list(dims)}."
            )
        if weight is not None and (
            weight.rank != 1 or (isinstance(dims[1], int) and weight.numel != dims[1])
        ):
            raise RuntimeError(
                f"CrossEntropyLoss needs {dims[1]} class weights, not shape {list(weight.shape)}."
            )
        labels = _target(editor, labels_name, torch.int32, (dims[0], *dims[2:]))
        if labels.is_float:
            raise RuntimeError(
                f"CrossEntropyLoss needs class indices, but {labels_name!r} is {labels.dtype}."
            )
        loss = losses.cross_entropy(scores, labels, len(dims), weight, self._reduction, self._ignore_index)
        first = len(editor.graph.node)
        editor.commit(loss)
        for node in editor.graph.node[first:]:
            if node.op_type in ("Gather", "GatherElements"):
                # A stock session tells of a label out of range only by the name of the node that fails.
                node.name = f"{labels_name} must count the classes from 0 ({node.output[0]})"
        return loss.name


def _prediction(editor: Editor, name: str) -> Value:
    value = editor[name]
    if not value.is_float:
        raise RuntimeError(f"A loss needs a floating-point prediction, but {name!r} is {value.dtype}.")
    editor.rank(value)  # A graph input must declare a rank, and the target takes this one.
    return value


def _target(editor: Editor, name: str, dtype: torch.dtype, dims: Sequence[int | str | None] | None) -> Value:
    return editor[name] if name in editor else editor.add_input(name, dtype, dims)


def _constant(array: ArrayLike | None, like: Value) -> Value | None:
    if array is None:
        return None
    tensor = torch.as_tensor(array, dtype=torch.float64, device="cpu")
    return like.g.numbers(tensor.flatten().tolist(), like.dtype, tensor.shape)
