"""Copies and fills, on which PyTorch builds `clone`, `to`, `zeros` and the like."""

import torch

from ..lower import Graph, Value, lowering

aten = torch.ops.aten


@lowering(torch.ops.ort.copy_, widen=False, meta=False)
def copy_(g: Graph, destination: Value, source: Value) -> None:
    g.write(destination, source)


@lowering(aten.fill_.Scalar, widen=False, meta=False, fits=["value"])
def fill_(g: Graph, x: Value, value: Value) -> None:
    g.write(x, value)


@lowering(aten.zero_, widen=False, meta=False)
def zero_(g: Graph, x: Value) -> None:
    g.write(x, g.scalar(0, x.dtype))
