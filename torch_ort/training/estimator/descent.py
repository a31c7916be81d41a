"""One graph that computes a loss and the weights after a step down its gradient."""

import copy
from collections.abc import Mapping, Sequence

import numpy as np
import onnx
import torch
from torch import Tensor

from .. import updates
from ..arrays import to_array, to_tensor
from ..editing import Editor
from ..files import PathLike
from ..gradients import differentiate
from ..large_models import write_model
from ..placement import Placement
from ..session import GraphSession, edit_copy

_RATE = "learning_rate"


class Descent:
    def __init__(self, model: onnx.ModelProto, weights: Sequence[str], loss_name: str, device: str) -> None:
        self._model, self._names, self._loss_name = copy.deepcopy(model), list(weights), loss_name
        self._device_name, self._placement = device, Placement(device)
        self._provider = self._placement.provider
        self._training = self._session(self._with_gradients(update=True))
        self._evaluation: GraphSession | None = None
        self._weights: dict[str, Tensor] = {}
        self._spares: dict[str, Tensor] = {}
        self._rate = torch.zeros((), dtype=torch.float64, device="cpu")

    def is_for(self, model: onnx.ModelProto, weights: Sequence[str], loss_name: str, device: str) -> bool:
        """Whether a new one with these arguments would be the same."""
        own = (self._names, self._loss_name, self._device_name, self._provider, self._model)
        return own == (list(weights), loss_name, device, self._placement.provider, model)

    @property
    def weights(self) -> dict[str, np.ndarray]:
        return {name: to_array(weight) for name, weight in self._weights.items()}

    @weights.setter
    def weights(self, arrays: Mapping[str, np.ndarray]) -> None:
        device = "cpu" if self._provider.has_host_memory else self._placement.device
        self._weights = {name: to_tensor(arrays[name]).to(device) for name in self._names}
        self._spares = {name: torch.empty_like(weight) for name, weight in self._weights.items()}

    def step(self, batch: Mapping[str, Tensor], rate: float) -> float:
        """Updates the weights, and returns the loss from before."""
        # ORT may read a weight after it has written the new one, so two sets take turns.
        fetches: dict[str, Tensor | None] = {self._loss_name: None}
        fetches.update((_updated(name), spare) for name, spare in self._spares.items())
        loss = self._training.run({**batch, **self._weights, _RATE: self._rate.fill_(rate)}, fetches)[0]
        self._weights, self._spares = self._spares, self._weights
        return _total(loss)

    def loss(self, batch: Mapping[str, Tensor]) -> float:
        if self._evaluation is None:
            editor = edit_copy(self._model)
            editor.set_outputs({self._loss_name: self._loss_name})
            self._evaluation = self._session(editor)
        return _total(self._evaluation.run({**batch, **self._weights}, {self._loss_name: None})[0])

    def save_graphs(self, path: PathLike) -> None:
        """Writes the graph of the gradients to `path`, and that of a whole step beside it."""
        for update, file in ((False, path), (True, f"{path}.training.onnx")):
            write_model(file, self._with_gradients(update).model)

    def _session(self, editor: Editor) -> GraphSession:
        editor.make_inputs(self._names)
        return GraphSession(editor, self._provider)

    def _with_gradients(self, update: bool) -> Editor:
        editor = edit_copy(self._model)
        weights = [editor[name] for name in self._names]
        gradients = zip(weights, differentiate(editor, editor[self._loss_name], weights), strict=True)
        if update:
            rate = editor.add_input(_RATE, torch.float64, [])
            results = {_updated(w.name): updates.sgd(w, gradient, rate) for w, gradient in gradients}
        else:
            results = {f"{w.name}_grad": gradient for w, gradient in gradients}
        editor.set_outputs({self._loss_name: self._loss_name, **results})
        return editor


def _updated(name: str) -> str:
    return f"{name}_updated"


def _total(loss: Tensor) -> float:
    return float(loss if loss.numel() == 1 else loss.sum())
