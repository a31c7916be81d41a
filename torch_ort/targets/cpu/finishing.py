"""Gives a matrix product the scales and the sums that follow it (csrc/kernels/linear.cpp)."""

from typing import NamedTuple

import torch

from ...graph import Value
from ...graph.shapes import same
from ...passes.draft import Draft
from .kernels import DOMAIN, element_code, sole_rounding


class _Step(NamedTuple):
    rounding: torch.dtype
    """Of what the step before gave."""
    multiplies: bool
    operand: Value
    result: Value


def finish_products(graph: Draft) -> None:
    for node in graph.each("Gemm", "QuantizedGemm"):
        (product,) = node.outputs
        steps: list[_Step] = []
        while node.domain == DOMAIN and (step := _step_after(graph, steps[-1].result if steps else product)):
            steps.append(step)
        if steps:
            codes = [code for step in steps for code in (element_code(step.rounding), int(step.multiplies))]
            inputs = [*node.inputs, *(step.operand for step in steps)]
            (finished,) = graph.g.variant(node, inputs, [product], steps=codes)
            graph.replace({steps[-1].result: finished.reshape(steps[-1].result.shape)})


def _step_after(graph: Draft, x: Value) -> _Step | None:
    """Past a round trip through 16 bits, and reshapes that keep the rows."""
    columns, dtypes = x.shape[-1:], set()
    while (node := graph.sole_user(x)) and node.op in ("Cast", "Reshape"):
        (x,) = node.outputs
        dtypes.add(x.dtype)
    if node is None or node.op not in ("Add", "Mul") or (rounding := sole_rounding(dtypes)) is None:
        return None
    (result,), operands = node.outputs, [value for value in node.operands if value is not x]
    if x.dtype != torch.float32 or len(operands) != 1 or not same(x.shape[-1:], columns):
        return None
    (operand,) = operands
    # A sum with an input may be an update, which is best done in place.
    is_term = node.op == "Add" and operand.source("Cast") not in graph.inputs
    if same(operand.shape, columns) or (is_term and same(operand.shape, x.shape)):
        return _Step(rounding, node.op == "Mul", operand, result)
    return None
