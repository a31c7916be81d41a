"""Blocks of one operation each."""

import abc
from typing import ClassVar

import torch

from ...graph import Value
from .. import dynamic, updates
from . import accessor
from .model import Block


class _Function(Block):
    """A block that is a function of tensors of one type."""

    @abc.abstractmethod
    def _compute(self, *operands: Value) -> Value: ...

    def build(self, *input_names: str) -> str:
        editor = accessor.edit()
        operands = [editor[name] for name in input_names]
        if len({x.dtype for x in operands}) != 1:
            found = ", ".join(f"{x.name!r} ({x.dtype})" for x in operands) or "none"
            raise RuntimeError(f"{type(self).__name__} needs operands of one type, and was given {found}.")
        result = self._compute(*operands)
        editor.commit(result)
        return result.name


class _Operator(_Function):
    _op: ClassVar[str]
    _arity: ClassVar[int]

    def _compute(self, *operands: Value) -> Value:
        if len(operands) != self._arity:
            raise TypeError(f"{type(self).__name__} takes {self._arity} names, not {len(operands)}.")
        return self._apply(*operands)

    def _apply(self, *operands: Value) -> Value:
        return operands[0].g.op(self._op, *operands)


class Add(_Operator):
    _op, _arity = "Add", 2


class Sub(_Operator):
    _op, _arity = "Sub", 2


class Mul(_Operator):
    _op, _arity = "Mul", 2


class Div(_Operator):
    _op, _arity = "Div", 2


class Sigmoid(_Operator):
    _op, _arity = "Sigmoid", 1


class Log(_Operator):
    _op, _arity = "Log", 1


class Neg(_Operator):
    _op, _arity = "Neg", 1


class ReduceMean(_Operator):
    """Over all axes, keeping the rank."""

    _op, _arity = "ReduceMean", 1


class ReduceSum(_Operator):
    """Over all axes, keeping the rank."""

    _op, _arity = "ReduceSum", 1


class Pow(_Operator):
    _arity = 1

    def __init__(self, exponent: float) -> None:
        self._exponent = exponent

    def _apply(self, *operands: Value) -> Value:
        return operands[0] ** float(self._exponent)


class Clip(_Operator):
    _arity = 1

    def __init__(self, clip_min: float | None = None, clip_max: float | None = None) -> None:
        self._bounds = clip_min, clip_max

    def _apply(self, *operands: Value) -> Value:
        return dynamic.clip(operands[0], *self._bounds)


class SequenceConstruct(_Function):
    def _compute(self, *operands: Value) -> Value:
        return operands[0].g.op("SequenceConstruct", *operands)


class ReduceAllL2(_Function):
    """The joint L2 norm of tensors, or of a sequence that `SequenceConstruct` made."""

    def build(self, *input_names: str) -> str:
        nodes = accessor.current().model.graph.node
        sequences = {node.output[0]: node.input for node in nodes if node.op_type == "SequenceConstruct"}
        return super().build(*(member for name in input_names for member in sequences.get(name, [name])))

    def _compute(self, *operands: Value) -> Value:
        return updates.l2_norm(operands)


class Constant(Block):
    """A float32 tensor of shape `[1]`."""

    def __init__(self, value: float) -> None:
        self._value = float(value)

    def build(self) -> str:
        editor = accessor.edit()
        constant = editor.g.numbers([self._value], torch.float32, [1])
        editor.commit(constant)
        return constant.name
