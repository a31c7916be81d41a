"""The base classes of blocks."""

import abc
import copy
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import onnx
import torch
from onnx import helper

from ...graph import Value
from ..editing import Editor
from ..gradients import differentiate
from ..labels import refuse_negative_labels
from . import accessor
from .parameters import export_warnings, parameters_of, trainable_by_default

Parameters = tuple[list[onnx.TensorProto], list[onnx.TensorProto]]
"""The trainable ones, and the others."""


class Block(abc.ABC):
    """Adds nodes to the model that `onnx_model` selects."""

    @abc.abstractmethod
    def build(self, *args: Any, **kwargs: Any) -> Any:
        """Maps the names of values in the model to the name, or the names, of new ones."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        accessor.current()
        return self.build(*args, **kwargs)


class Model(Block):
    """A block whose results replace the graph's outputs."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        result = super().__call__(*args, **kwargs)
        accessor.edit().set_outputs(_outputs(self, result))
        return result


class TrainingModel(Block):
    """A `Model` that also outputs the gradients of its first result, and takes its parameters as inputs."""

    # Class attributes, as subclasses may skip __init__.
    _requested: Mapping[str, bool] = {}
    _parameters: Parameters | None = None

    def requires_grad(self, name: str, value: bool = True) -> None:
        """Freezes a parameter, or asks for the gradient of an input. Call it before building."""
        self._requested = {**self._requested, name: value}

    def parameters(self) -> Parameters:
        """The trainable parameters and the others, each in the order of the initializers."""
        if self._parameters is None:
            raise RuntimeError(
                "parameters() is known only after the TrainingModel has been called on a model."
            )
        return list(self._parameters[0]), list(self._parameters[1])

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        result = super().__call__(*args, **kwargs)
        editor, outputs = accessor.edit(), _outputs(self, result)
        trainable, frozen, inputs = self._select(editor.graph)
        names = [tensor.name for tensor in parameters_of(editor.graph)]
        for message in export_warnings(editor.graph, [tensor.name for tensor in trainable]):
            warnings.warn(message, stacklevel=2)

        forward = Editor(copy.deepcopy(editor.model))
        forward.set_outputs(outputs)
        forward.make_inputs(names)
        _shield_statistics(forward)
        refuse_negative_labels(forward.graph)

        wrt = [editor[name] for name in [*(tensor.name for tensor in trainable), *inputs]]
        gradients = differentiate(editor, editor[next(iter(outputs))], wrt)
        editor.make_inputs(names)
        editor.set_outputs(outputs | _accumulate(editor, wrt, gradients))
        self._parameters, accessor.current().eval_model = (trainable, frozen), forward.model
        return result

    def _select(
        self, graph: onnx.GraphProto
    ) -> tuple[list[onnx.TensorProto], list[onnx.TensorProto], list[str]]:
        """The trainable parameters, the others, and the inputs whose gradient is asked for."""
        tensors = [copy.deepcopy(tensor) for tensor in parameters_of(graph)]
        initializers = {tensor.name for tensor in graph.initializer}
        inputs = [x.name for x in graph.input if x.name not in initializers]
        if unknown := self._requested.keys() - {*inputs, *(tensor.name for tensor in tensors)}:
            raise RuntimeError(
                f"requires_grad was given {sorted(unknown)}: no parameter or input has such a name."
            )
        wanted = dict.fromkeys(trainable_by_default(graph), True) | dict(self._requested)
        if not any(wanted.values()):
            raise RuntimeError("Nothing requires a gradient: the model has no trainable parameter.")
        return (
            [tensor for tensor in tensors if wanted.get(tensor.name)],
            [tensor for tensor in tensors if not wanted.get(tensor.name)],
            [name for name in inputs if wanted.get(name)],
        )


def _outputs(block: Block, result: Any) -> dict[str, Value | str]:
    names = [result] if isinstance(result, str) else result
    if not isinstance(names, list | tuple) or not names or not all(isinstance(name, str) for name in names):
        raise RuntimeError(
            f"{type(block).__name__}.build must return a name or a list of names, not {result!r}."
        )
    return {name: name for name in names}


def _shield_statistics(editor: Editor) -> None:
    """Gives batch norms copies of their statistics, which ONNX Runtime overwrites in training mode."""
    nodes = editor.graph.node
    for position, node in reversed(list(enumerate(nodes))):
        if node.op_type == "BatchNormalization" and len(node.output) > 1:
            for slot in (3, 4):
                # ONNX Runtime would remove an Identity.
                negated, copied = (editor.g.value(torch.float32, None).name for _ in range(2))
                nodes.insert(position, helper.make_node("Neg", [negated], [copied]))
                nodes.insert(position, helper.make_node("Neg", [node.input[slot]], [negated]))
                node.input[slot] = copied


def _accumulate(editor: Editor, wrt: Sequence[Value], gradients: Sequence[Value]) -> dict[str, Value | str]:
    """Adds the buffers and `lazy_reset_grad` as inputs, and returns the accumulated gradients by name."""
    g = editor.g
    buffers = [editor.add_input(f"{x.name}_grad.accumulation.buffer", x.dtype, editor.dims(x)) for x in wrt]
    reset = editor.add_input("lazy_reset_grad", torch.bool, [1])
    editor.commit(*gradients)

    def branch(name: str, op: str, *operands: Sequence[Value]) -> onnx.GraphProto:
        results = [g.value(x.dtype, None).name for x in wrt]
        rows = zip(results, *operands, strict=True)
        nodes = [helper.make_node(op, [x.name for x in row], [result]) for result, *row in rows]
        return helper.make_graph(nodes, name, [], [helper.make_empty_tensor_value_info(r) for r in results])

    # Where would read every buffer even on a reset, and is slow in ONNX Runtime.
    branches = {
        "then_branch": branch("reset", "Identity", gradients),
        "else_branch": branch("add", "Add", buffers, gradients),
    }
    sums = g.node("If", [reset], [(x.dtype, None) for x in wrt], "", **branches)
    return {
        f"{x.name}_grad.accumulation.out": editor.shaped_like(s, x) for x, s in zip(wrt, sums, strict=True)
    }
