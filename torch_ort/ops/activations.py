"""Activation functions and their gradients."""

import torch

from ..lower import Graph, Value, lowering, require

aten = torch.ops.aten


@lowering(aten.relu, elementwise=True)
def relu(g: Graph, x: Value) -> Value:
    require(x.dtype != torch.bool, "Boolean inputs not supported for relu")
    return g.op("Relu", x) if x.is_float else g.op("Max", x, 0)


@lowering(aten.threshold_backward, elementwise=True)
def threshold_backward(g: Graph, grad: Value, x: Value, threshold: Value) -> Value:
    return g.where(x <= threshold, 0, grad)


@lowering(aten.tanh_backward, elementwise=True)
def tanh_backward(g: Graph, grad: Value, y: Value) -> Value:
    return grad * (1 - y * y)
