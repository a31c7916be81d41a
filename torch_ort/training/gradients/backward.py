"""The walk from the loss back to the weights."""

import functools
import operator
from collections.abc import Collection, Sequence

import onnx
import onnx.inliner

from ...graph import Value
from .. import dynamic, shape_inference
from ..editing import DTYPES, Editor
from ..labels import refuse_negative_labels
from ..topology import ancestors, defined_names, describe, reads, squeezed_by
from .rule import RULES, Gradients, Op, key

# Their outputs take no more than a shape or a type from their inputs, or are constant almost everywhere.
_FLAT = frozenset(
    {"Shape", "Size", "EyeLike", "RandomNormalLike", "RandomUniformLike", "Bernoulli", "Hardmax"}
    | {"Sign", "Floor", "Ceil", "Round", "Binarizer"}
)


def differentiate(editor: Editor, loss: Value, wrt: Sequence[Value]) -> list[Value]:
    """The gradient of the sum of `loss` with respect to each of `wrt`; zeros where it has no influence.

    Commits `loss`, but not the gradients. Raises RuntimeError, naming the node, at an op with no gradient.
    """
    for value in (loss, *wrt):
        if not value.is_float:
            raise RuntimeError(f"{value.name!r} is {value.dtype}: only floating-point values have gradients.")
    editor.commit(loss, *wrt)
    nodes, varying = _path(editor, loss, wrt)
    while _inline(editor, nodes):
        nodes, varying = _path(editor, loss, wrt)

    terms = {loss.name: [dynamic.full_like(editor[loss.name], 1)]}

    def summed(name: str) -> Value | None:
        return functools.reduce(operator.add, terms[name]) if name in terms else None

    for node in reversed(nodes):
        dys = [summed(name) for name in node.output]
        if any(dy is not None for dy in dys):
            for name, dx in zip(_operands(node), _apply(Op(editor, node, varying, dys)), strict=False):
                if dx is not None and name in varying:
                    terms.setdefault(name, []).append(dx)
    found = [summed(x.name) for x in wrt]
    return [
        editor.shaped_like(dynamic.full_like(x, 0) if dx is None else dx, x)
        for x, dx in zip(wrt, found, strict=True)
    ]


def _path(editor: Editor, loss: Value, wrt: Sequence[Value]) -> tuple[list[onnx.NodeProto], set[str]]:
    """The nodes between `wrt` and `loss`, and the names of the values that vary smoothly with `wrt`."""
    editor.infer()
    varying = {x.name for x in wrt}
    nodes = []
    for position in ancestors(editor.graph.node, [loss.name]):
        node = editor.graph.node[position]
        sources = node.input[:1] if node.op_type == "CastLike" else reads(node)
        if node.op_type not in _FLAT and not varying.isdisjoint(sources):
            outputs = [name for name in node.output if name and not _is_discrete(editor.type(name))]
            varying.update(outputs)
            nodes += [node] if outputs else []
    return nodes, varying


def _operands(node: onnx.NodeProto) -> list[str]:
    source = squeezed_by(node)
    return [*node.input, source] if source else list(node.input)


def _is_discrete(kind: onnx.TypeProto) -> bool:
    dtype = DTYPES.get(kind.tensor_type.elem_type)
    return dtype is not None and not dtype.is_floating_point


def _inline(editor: Editor, nodes: Collection[onnx.NodeProto]) -> bool:
    """Replaces ops that have no rule by their definition as an ONNX function. Says whether any had one."""
    model = editor.model
    local = {(function.domain, function.name) for function in model.functions}
    lacking = {key(node) for node in nodes} - RULES.keys()
    chosen = [op for op in lacking if op in local or _is_standard_function(*op, editor.g.opset)]
    if not chosen:
        return False
    refuse_negative_labels(model.graph)
    # The body of a standard function depends on the types of its operands.
    copy = shape_inference.skeleton(model)
    del copy.graph.value_info[:]
    for name in defined_names(model.graph):
        copy.graph.value_info.add(name=name, type=editor.type(name))
    inlined = onnx.inliner.inline_selected_functions(copy, chosen, inline_schema_functions=True)
    if list(inlined.graph.node) == list(model.graph.node):
        return False
    for field, source in ((model.graph.node, inlined.graph.node), (model.opset_import, inlined.opset_import)):
        del field[:]
        field.extend(source)
    return True


def _is_standard_function(domain: str, op_type: str, opset: int) -> bool:
    if domain or not onnx.defs.has(op_type, opset):
        return False
    schema = onnx.defs.get_schema(op_type, opset)
    return schema.has_function or schema.has_context_dependent_function  # type: ignore[attr-defined]


def _apply(op: Op) -> Gradients:
    rule = RULES.get(key(op.node))
    try:
        if rule is None:
            raise NotImplementedError("the op has no gradient rule")
        return rule(op, next(dy for dy in op.dys if dy is not None))
    except RuntimeError as error:
        raise RuntimeError(
            f"Cannot differentiate {describe(op.node)}: {str(error).rstrip('.')}. "
            "Replace the node, or freeze the weights that lead to it."
        ) from error
