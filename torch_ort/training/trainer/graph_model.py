"""An ONNX model that computes its own loss, differentiated once and run as one graph."""

import copy
from collections.abc import Collection, Mapping, Sequence

import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor

from ... import _C
from ..arrays import to_array, to_tensor
from ..editing import DTYPES, Editor
from ..gradients import differentiate
from ..onnxblock.parameters import parameters_of, trainable_by_default
from ..session import GraphSession, edit_copy
from ..weights import buffers_of, find_weights, with_weights
from .description import ModelDescription
from .model import check_frozen, check_inputs, check_loss

_RANDOM = {
    "RandomNormal",
    "RandomNormalLike",
    "RandomUniform",
    "RandomUniformLike",
    "Bernoulli",
    "Multinomial",
}


class GraphModel:
    def __init__(
        self,
        model: onnx.ModelProto,
        description: ModelDescription,
        frozen: Collection[str],
        device: torch.device,
        deterministic: bool,
    ) -> None:
        self._model, self._description, self._deterministic = (
            edit_copy(model).model,
            description,
            deterministic,
        )
        graph = self._model.graph
        initializers = [tensor.name for tensor in graph.initializer]
        inputs = {x.name: x.type for x in graph.input if x.name not in initializers}
        _check_description(description, inputs, [x.name for x in graph.output])
        check_frozen(frozen, initializers)
        self._dtypes = {name: DTYPES.get(kind.tensor_type.elem_type) for name, kind in inputs.items()}
        self._tensors = {t.name: to_tensor(numpy_helper.to_array(t)) for t in find_weights(graph)}
        statistics = {tensor.name for tensor in parameters_of(graph)} - trainable_by_default(graph)
        self._fixed = {*frozen, *statistics, *buffers_of(graph)}
        self._sessions: dict[tuple[str, ...] | None, GraphSession] = {}
        """For evaluation by their outputs, and under None the one for training."""
        self._provider: _C.Provider | None = None
        self._gradients: dict[str, str] = {}
        self._statistics: dict[str, str] = {}
        self.move(device)
        if self.trainable:
            self._session(None)  # An op with no gradient raises now, not at the first step.

    def tensors(self) -> dict[str, Tensor]:
        return self._tensors

    def move(self, device: torch.device) -> None:
        self._device = device
        self._tensors = {name: tensor.to(device) for name, tensor in self._tensors.items()}
        self.trainable = {name: t for name, t in self._tensors.items() if name not in self._fixed}

    def evaluate(self, feeds: Mapping[str, Tensor], fetches: Sequence[str]) -> dict[str, Tensor]:
        names = tuple(sorted(set(fetches)))
        return self._run(self._session(names), feeds, names, {})

    def differentiate(
        self, feeds: Mapping[str, Tensor], fetches: Sequence[str]
    ) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        session, loss_name = self._session(None), self._description.loss_name
        sources = self._gradients | self._statistics
        fresh = {name: torch.empty_like(self._tensors[name]) for name in sources}
        outputs = self._run(session, feeds, [loss_name, *fetches], {sources[n]: t for n, t in fresh.items()})
        check_loss(loss_name, outputs[loss_name])
        for name in self._statistics:
            self._tensors[name].copy_(fresh.pop(name))
        return outputs, fresh

    def export(self) -> onnx.ModelProto:
        return with_weights(self._model, {name: to_array(tensor) for name, tensor in self._tensors.items()})

    def _run(
        self,
        session: GraphSession,
        feeds: Mapping[str, Tensor],
        names: Sequence[str],
        bound: dict[str, Tensor],
    ) -> dict[str, Tensor]:
        inputs = self._tensors | {name: _convert(x, self._dtypes.get(name)) for name, x in feeds.items()}
        check_inputs(inputs, session.input_names, names)
        inputs = {name: x if x.is_cpu else x.to(self._device) for name, x in inputs.items()}
        fetches: dict[str, Tensor | None] = {**dict.fromkeys(names), **bound}
        return dict(zip(fetches, session.run(inputs, fetches), strict=True))

    def _session(self, outputs: tuple[str, ...] | None) -> GraphSession:
        if (provider := _C.provider_of(self._device.index)) is not self._provider:
            self._provider, self._sessions = provider, {}
        if outputs not in self._sessions:
            editor = self._for_training() if outputs is None else self._for_evaluation(outputs)
            editor.make_inputs(list(self._tensors))
            self._sessions[outputs] = GraphSession(editor, provider, self._deterministic)
        return self._sessions[outputs]

    def _for_training(self) -> Editor:
        editor = edit_copy(self._model)
        _seed(editor.graph)
        weights = [editor[name] for name in self.trainable]
        gradients = differentiate(editor, editor[self._description.loss_name], weights)
        self._gradients = {name: f"onnx::gradient::{name}" for name in self.trainable}
        self._statistics = {
            old: new
            for node in self._model.graph.node
            if node.op_type == "BatchNormalization"
            for old, new in zip(node.input[3:], node.output[1:], strict=False)
            if new and old in self._tensors
        }
        kept = {name: name for name in (*self._description.output_names, *self._statistics.values())}
        editor.set_outputs({**kept, **dict(zip(self._gradients.values(), gradients, strict=True))})
        return editor

    def _for_evaluation(self, outputs: Sequence[str]) -> Editor:
        model = copy.deepcopy(self._model)
        for node in model.graph.node:
            if node.op_type == "Dropout":
                del node.input[2:]
            elif node.op_type == "BatchNormalization":
                del node.output[1:]
                for attribute in node.attribute:
                    if attribute.name == "training_mode":
                        attribute.i = 0
        editor = Editor(model)
        editor.set_outputs({name: name for name in outputs})
        return editor


def _check_description(
    description: ModelDescription, inputs: Collection[str], outputs: Collection[str]
) -> None:
    if set(description.input_names) != set(inputs) or not set(description.output_names) <= set(outputs):
        raise ValueError(
            f"model_desc has inputs {description.input_names} and outputs {description.output_names}, "
            f"but the ONNX model has {list(inputs)} and {list(outputs)}."
        )


def _convert(tensor: Tensor, dtype: torch.dtype | None) -> Tensor:
    """Leaves floats that should be integers for ORT to refuse."""
    return tensor.to(dtype) if dtype is not None and torch.can_cast(tensor.dtype, dtype) else tensor


def _seed(graph: onnx.GraphProto) -> None:
    """Makes the random nodes follow `torch.manual_seed`."""
    for node in graph.node:
        is_dropout = node.op_type == "Dropout"
        if (is_dropout or node.op_type in _RANDOM) and all(a.name != "seed" for a in node.attribute):
            seed = int(torch.randint(2**24, (), device="cpu"))
            node.attribute.append(helper.make_attribute("seed", seed if is_dropout else float(seed)))
