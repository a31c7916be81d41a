"""The model that blocks are editing."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar

import onnx

from ..editing import Editor

# onnx's own default is newer than ONNX Runtime reads.
_IR_VERSION = 8


class ModelAccessor:
    def __init__(self, model: onnx.ModelProto) -> None:
        self.model = model
        """The model that blocks edit in place."""
        self._eval_model: onnx.ModelProto | None = None

    @property
    def eval_model(self) -> onnx.ModelProto:
        """The forward graph and the loss, with the parameters as inputs."""
        if self._eval_model is None:
            raise RuntimeError("There is no eval_model until a TrainingModel has been called.")
        return self._eval_model

    @eval_model.setter
    def eval_model(self, model: onnx.ModelProto) -> None:
        self._eval_model = model


_current: ContextVar[ModelAccessor | None] = ContextVar("onnxblock_model", default=None)


@contextlib.contextmanager
def onnx_model(model: onnx.ModelProto | None = None) -> Iterator[ModelAccessor]:
    """Selects the model that blocks edit in place: `model`, or an empty one."""
    if _current.get() is not None:
        raise RuntimeError("onnx_model() cannot be nested: leave the outer `with` block first.")
    if not isinstance(model, onnx.ModelProto | None):
        raise TypeError(f"onnx_model() takes an onnx.ModelProto, not {type(model).__name__}.")
    accessor = ModelAccessor(onnx.ModelProto() if model is None else model)
    token = _current.set(accessor)
    try:
        yield accessor
    finally:
        _current.reset(token)


def current() -> ModelAccessor:
    accessor = _current.get()
    if accessor is None:
        raise RuntimeError("Blocks can be called only inside `with onnxblock.onnx_model(model):`.")
    return accessor


def edit() -> Editor:
    """An editor of the selected model. Each block takes a new one: a user's block may edit directly."""
    model = current().model
    model.ir_version = model.ir_version or _IR_VERSION
    model.graph.name = model.graph.name or "onnxblock"
    return Editor(model)
