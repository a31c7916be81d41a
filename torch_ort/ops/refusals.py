"""Refusals of the kinds of tensor that the device does not hold."""

from collections.abc import Callable
from typing import Any, NoReturn

import torch

from ..lower import composite

aten = torch.ops.aten

_COMPRESSED = (
    "The ort device holds sparse tensors only in the COO layout. Keep the tensor on the CPU, or call "
    "`.to_sparse_coo()` or `.to_dense()` before moving it."
)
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


refuse_compressed = _refusal(_COMPRESSED)

_library = torch.library.Library("_", "IMPL")
_library.fallback(refuse_compressed, "SparseCsrPrivateUse1")
_library.fallback(_refusal(_NESTED), "NestedTensorPrivateUse1")
_library.fallback(_refusal(_QUANTIZED), "QuantizedPrivateUse1")

# A compressed tensor can be made without the device's say, and these then raise errors that mislead.
_compressed = torch.library.Library("aten", "IMPL", "SparseCsrPrivateUse1")
for _name in ("crow_indices", "col_indices", "ccol_indices", "row_indices", "values", "_to_copy"):
    _compressed.impl(_name, refuse_compressed)

# These would otherwise warn of a fallback whose result is then refused.
composite(
    aten._to_sparse_csr,
    aten._to_sparse_csc,
    aten._to_sparse_bsr,
    aten._to_sparse_bsc,
)(refuse_compressed)
composite(
    aten.quantize_per_tensor,
    aten.quantize_per_tensor.tensor_qparams,
    aten.quantize_per_tensor_dynamic,
    aten.quantize_per_channel,
)(_refusal(_QUANTIZED))
