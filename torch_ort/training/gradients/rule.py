"""What a gradient rule is given, and how it is registered."""

from collections.abc import Callable, Collection, Sequence
from typing import Any, TypeAlias

import onnx
import torch
from onnx import helper

from ...graph import Value
from ..editing import Editor
from ..shape_inference import Dims


class Op:
    """A node of the forward graph. `op[i]` is an input, `op.y` the first output."""

    def __init__(
        self, editor: Editor, node: onnx.NodeProto, varying: Collection[str], dys: Sequence[Value | None]
    ) -> None:
        self.editor, self.g, self.node = editor, editor.g, node
        self._varying = varying
        self.dys = dys
        """The gradient of each output; None where the loss does not depend on it."""

    def __getitem__(self, position: int) -> Value:
        return self.editor[self.node.input[position]]

    def optional(self, position: int) -> Value | None:
        return self[position] if any(self.node.input[position : position + 1]) else None

    @property
    def inputs(self) -> list[Value]:
        return [self.editor[name] for name in self.node.input]

    @property
    def x(self) -> Value:
        return self[0]

    @property
    def y(self) -> Value:
        return self.editor[self.node.output[0]]

    def needs(self, position: int) -> bool:
        """Whether the gradient of an input is wanted. A rule may build one that is not: it is dropped."""
        return position < len(self.node.input) and self.node.input[position] in self._varying

    @property
    def attrs(self) -> dict[str, Any]:
        values = {attribute.name: helper.get_attribute_value(attribute) for attribute in self.node.attribute}
        return {name: value.decode() if isinstance(value, bytes) else value for name, value in values.items()}

    def attr(self, name: str, default: Any = None) -> Any:
        return self.attrs.get(name, default)

    def dims(self, value: Value) -> Dims:
        self.editor.rank(value)
        return self.editor.dims(value) or ()

    def rank(self, value: Value) -> int:
        return self.editor.rank(value)

    def ints(self, name: str, position: int) -> list[int] | None:
        """Integers that are an attribute in early opsets and a constant input in later ones."""
        operand = self.optional(position)
        if operand is None:
            return self.attr(name)
        array = self.editor.constant(operand)
        if array is None:
            raise NotImplementedError(f"its {name} are not constant")
        return array.reshape(-1).tolist()

    def extra_output(self, position: int, dtype: torch.dtype) -> Value:
        """An optional output, which is added to the node if it lacks it."""
        self.node.output.extend([""] * (position + 1 - len(self.node.output)))
        value = self.g.value(dtype, None, self.node.output[position] or None)
        self.node.output[position] = value.name
        return value


Gradients: TypeAlias = Sequence[Value | None]
"""One per input. None, or the end of the list, stands for zero."""

Rule: TypeAlias = Callable[[Op, Value], Gradients]

RULES: dict[tuple[str, str], Rule] = {}


def gradient(*op_types: str, domain: str = "", every_output: bool = False) -> Callable[[Rule], Rule]:
    """Registers a rule, which maps the gradient of the first output to those of the inputs.

    A rule for `every_output` is given the first gradient that there is, and finds all in `Op.dys`.
    For a form of the op that it does not cover, a rule raises NotImplementedError with the reason.
    """

    def register(rule: Rule) -> Rule:
        def checked(op: Op, dy: Value) -> Gradients:
            if not every_output and any(other is not None for other in op.dys[1:]):
                raise NotImplementedError("only its first output has a gradient")
            return rule(op, dy)

        RULES.update({(domain, op_type): checked for op_type in op_types})
        return rule

    return register


def slopes(table: dict[str, Callable[[Op], Value | float]]) -> None:
    """Registers the derivative of each elementwise op with one operand."""

    def chain(op: Op, dy: Value) -> Gradients:
        return [dy * table[op.node.op_type](op)]

    gradient(*table)(chain)


def key(node: onnx.NodeProto) -> tuple[str, str]:
    return ("" if node.domain == "ai.onnx" else node.domain, node.op_type)
