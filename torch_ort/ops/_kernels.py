"""Refusing the dtypes that PyTorch has no kernel for, as it does."""

from ..lower import Graph, require


def require_kernel(g: Graph, exists: bool) -> None:
    require(exists, f"{g.op_name} is not implemented for {g.dtype}", NotImplementedError)
