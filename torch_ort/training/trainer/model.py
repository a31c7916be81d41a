"""What `ORTTrainer` needs of a model, be it an `nn.Module` or an ONNX graph."""

from collections.abc import Collection, Mapping, Sequence
from typing import Protocol

import onnx
import torch
from torch import Tensor


class Model(Protocol):
    trainable: dict[str, Tensor]

    def tensors(self) -> dict[str, Tensor]:
        """All that a checkpoint holds of the model, on the device."""

    def move(self, device: torch.device) -> None: ...

    def evaluate(self, feeds: Mapping[str, Tensor], fetches: Sequence[str]) -> dict[str, Tensor]:
        """At least the outputs in `fetches`. Inputs that those do not need may be missing from `feeds`."""

    def differentiate(
        self, feeds: Mapping[str, Tensor], fetches: Sequence[str]
    ) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        """Runs in training mode. Returns the outputs, and the gradients of the trainable weights."""

    def export(self) -> onnx.ModelProto:
        """The model and its loss, with the present weights."""


def check_frozen(frozen: Collection[str], known: Collection[str]) -> None:
    if unknown := [name for name in frozen if name not in known]:
        raise RuntimeError(f"utils.frozen_weights names {unknown}, but the model has only {list(known)}.")


def check_inputs(feeds: Collection[str], needed: Collection[str], fetches: Collection[str]) -> None:
    if missing := [name for name in needed if name not in feeds]:
        raise ValueError(
            f"The inputs {missing} are missing, and {list(fetches)} cannot be computed without them. "
            "To evaluate with no label, list only predictions in _train_step_info.fetches."
        )


def check_loss(name: str, loss: Tensor) -> None:
    if loss.numel() != 1:
        raise ValueError(f"The loss, {name!r}, must be one number, but has the shape {list(loss.shape)}.")
