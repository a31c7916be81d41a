"""Checks of data that do not wait for it."""

import torch

from ..lower import Graph, Value, lowering, require

aten = torch.ops.aten


@lowering(aten._assert_async.default, aten._assert_async.msg, meta=False)
def assert_async(g: Graph, x: Value, message: str = "") -> None:
    require(x.numel > 0, "Boolean value of Tensor with no values is ambiguous")
    require(x.numel == 1, "Boolean value of Tensor with more than one value is ambiguous")
    g.check(
        x.cast(torch.bool).reshape([]), message or "Expected Tensor with single nonzero value, but got zero"
    )
