"""Refusals of the kinds of tensor that the device does not hold."""

from collections.abc import Callable
from typing import Any, NoReturn

import torch

from ..lower import composite

aten = torch.ops.aten

_NESTED = (
    "The ort device does not compute on nested tensors. Keep the tensor on the CPU, or pad it with "
    "`.to_padded_tensor(0)` before moving it."
)
_QUANTIZED = (
    "The ort device does not hold quantized tensors. Keep the tensor on the CPU or call `.dequantize()` "
    "before moving it."
)


def _refusal(message: str) -> Callable[..., NoReturn]:
    def refuse(*arguments: Any, **options: Any) -> NoReturn:
        raise NotImplementedError(message)

    return refuse


_library = torch.library.Library("_", "IMPL")
_library.fallback(_refusal(_NESTED), "NestedTensorPrivateUse1")
_library.fallback(_refusal(_QUANTIZED), "QuantizedPrivateUse1")

# These would otherwise warn of a fallback whose result is then refused.
composite(
    aten.quantize_per_tensor,
    aten.quantize_per_tensor.tensor_qparams,
    aten.quantize_per_tensor_dynamic,
    aten.quantize_per_channel,
)(_refusal(_QUANTIZED))
