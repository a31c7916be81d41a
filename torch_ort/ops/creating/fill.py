"""Copies and fills, on which PyTorch builds `clone`, `to`, `zeros` and the like."""

from typing import Any

import torch

from ...graph import HALVES
from ...lower import Graph, Value, composite, lowering, require
from ..shared.checks import number_of, require_fits

aten = torch.ops.aten


@lowering(torch.ops.ort.copy_, widen=False, meta=False)
def copy_(g: Graph, destination: Value, source: Value) -> None:
    g.write(destination, source)


@lowering(aten.fill_.Scalar, widen=False, meta=False)
def fill_(g: Graph, x: Value, value: Value) -> None:
    # A single 16-bit float may overflow, which `torch.where(mask, x, -1e9)` relies on.
    require_fits(number_of(value), x.dtype, unless=x.numel == 1 if x.dtype in HALVES else False)
    g.write(x, value)


@lowering(torch.ops.ort.seed_, widen=False, meta=False)
def seed_(g: Graph, x: Value, loss: Value) -> None:
    """The ones that a backward pass starts from (csrc/record/seed.cpp)."""
    g.write(x, g.scalar(1, x.dtype))


@lowering(aten.zero_, widen=False, meta=False)
def zero_(g: Graph, x: Value) -> None:
    g.write(x, g.scalar(0, x.dtype))


@lowering(aten.fill_.Tensor, widen=False, meta=False)
def fill_from_tensor_(g: Graph, x: Value, value: Value) -> None:
    require(
        value.rank == 0,
        f"fill_ only supports 0-dimension value tensor but got tensor with {value.rank} dimensions.",
    )
    g.write(x, value)


@composite(aten._efficientzerotensor)
def efficient_zeros(size: list[int], **options: Any) -> torch.Tensor:
    return torch.zeros(size, **options)
