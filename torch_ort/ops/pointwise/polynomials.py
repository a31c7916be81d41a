"""Orthogonal polynomials, by recurrences whose length depends on the data."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverloadPacket

from ...lower import composite

aten = torch.ops.aten

# Beyond this degree the recurrences overflow or drift in float32, and PyTorch has rules of its own.
_HIGHEST_DEGREE = 32

Step = Callable[[Tensor, int, Tensor, Tensor], Tensor]
"""From x, k and the polynomials of degrees k and k - 1, that of degree k + 1."""


def _define(
    op: OpOverloadPacket, linear: Callable[[Tensor], Tensor], step: Step, shifted: bool = False
) -> None:
    @composite(op)
    def evaluate(*operands: Tensor | float) -> Any:
        dtype = torch.result_type(operands[0], operands[1])
        if not dtype.is_floating_point and not dtype.is_complex:
            dtype = torch.get_default_dtype()
        if dtype not in (torch.float32, torch.float64):
            return NotImplemented
        device = next(t.device for t in operands if isinstance(t, Tensor) and not t.is_cpu)
        x, n = torch.broadcast_tensors(*(torch.as_tensor(t, dtype=dtype, device=device) for t in operands))
        n, x = n.trunc(), (2 * x.double() - 1 if shifted else x.double())
        highest = n.max().item() if n.numel() else 0
        if not highest <= _HIGHEST_DEGREE:
            return NotImplemented
        result, previous, current = (n == 0).double(), torch.ones_like(x), linear(x)
        for k in range(1, int(max(highest, 0)) + 1):
            result = torch.where(n == k, current, result)
            previous, current = current, step(x, k, current, previous)
        return result.to(dtype)


def _chebyshev_step(x: Tensor, k: int, current: Tensor, previous: Tensor) -> Tensor:
    return 2 * x * current - previous


_CHEBYSHEV_KINDS: dict[str, Callable[[Tensor], Tensor]] = {
    "t": lambda x: x,
    "u": lambda x: 2 * x,
    "v": lambda x: 2 * x - 1,
    "w": lambda x: 2 * x + 1,
}
for _kind, _linear in _CHEBYSHEV_KINDS.items():
    _define(getattr(aten, f"special_chebyshev_polynomial_{_kind}"), _linear, _chebyshev_step)
    _define(getattr(aten, f"special_shifted_chebyshev_polynomial_{_kind}"), _linear, _chebyshev_step, True)

_define(aten.special_hermite_polynomial_h, lambda x: 2 * x, lambda x, k, p, q: 2 * (x * p - k * q))
_define(aten.special_hermite_polynomial_he, lambda x: x, lambda x, k, p, q: x * p - k * q)
_define(
    aten.special_laguerre_polynomial_l,
    lambda x: 1 - x,
    lambda x, k, p, q: ((2 * k + 1 - x) * p - k * q) / (k + 1),
)
_define(
    aten.special_legendre_polynomial_p,
    lambda x: x,
    lambda x, k, p, q: ((2 * k + 1) * x * p - k * q) / (k + 1),
)
