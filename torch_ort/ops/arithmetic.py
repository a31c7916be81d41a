"""Arithmetic on pairs and triples of operands."""

import torch

from ..lower import Graph, Number, Value, lowering

aten = torch.ops.aten


def _scaled(x: Value, factor: Number) -> Value:
    return x if factor == 1 else x * factor


@lowering(aten.add.Tensor, elementwise=True)
def add(g: Graph, a: Value, b: Value, alpha: Number) -> Value:
    return a + _scaled(b, alpha)


@lowering(aten.sub.Tensor, elementwise=True)
def sub(g: Graph, a: Value, b: Value, alpha: Number) -> Value:
    return a - _scaled(b, alpha)


@lowering(aten.mul.Tensor, elementwise=True)
def mul(g: Graph, a: Value, b: Value) -> Value:
    return a * b


@lowering(aten.div.Tensor, elementwise=True, promote="float")
def div(g: Graph, a: Value, b: Value) -> Value:
    return a / b
