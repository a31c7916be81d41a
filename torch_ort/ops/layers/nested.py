"""Nested tensors of the strided layout, as far as nn.TransformerEncoder needs them for a padding mask.

Such a tensor is one buffer on the device, with the sizes of its sequences on the host. PyTorch refuses any op
that is not defined here.
"""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKey, DispatchKeySet

from ...lower import composite, require
from .transformer import PADDING_MASK

aten = torch.ops.aten

_library = torch.library.Library("aten", "IMPL", "NestedTensorPrivateUse1")

# PyTorch's own kernels for these touch only the sizes, and leave the buffer to ordinary ops.
_PORTABLE = [
    *(aten._nested_tensor_size, aten._nested_tensor_strides, aten._nested_tensor_storage_offsets),
    *(aten.values, aten.detach, aten.alias, aten.clone, aten._to_copy, aten.to_padded_tensor, aten.linear),
    *(aten.relu, aten.relu_, aten.gelu, aten.silu, aten.tanh, aten.neg, aten.abs, aten.native_dropout),
]
for _op in [*(packet.default for packet in _PORTABLE), aten.unbind.int, aten.select.int]:
    _library.impl(_op, functools.partial(_op.redispatch, DispatchKeySet(DispatchKey.NestedTensorCPU)))


def _nest(buffer: Tensor, sizes: Tensor) -> Tensor:
    strides, offsets = torch._nested_compute_contiguous_strides_offsets(sizes)
    # This kernel only makes a view.
    view = aten._nested_view_from_buffer.default
    return view.redispatch(DispatchKeySet(DispatchKey.CPU), buffer.reshape(-1), sizes, strides, offsets)


def _rows(x: Tensor) -> Tensor:
    """The sequences of `x`, joined."""
    return x.contiguous().values().view(-1, x.size(-1))


def _present(sizes: Tensor, length: int) -> Tensor:
    """Whether each position of a padded batch is in its sequence, on the host."""
    return torch.arange(length, device="cpu") < sizes[:, :1]


def _pack(padded: Tensor, sizes: Tensor) -> Tensor:
    positions = _present(sizes, padded.shape[1]).flatten().nonzero().flatten()
    return _nest(padded.flatten(0, 1).index_select(0, positions.to(padded.device)), sizes)


def _unpack(x: Tensor) -> tuple[Tensor, Tensor]:
    """`x` as a batch padded with any finite values, and where those are."""
    require(x.dim() == 3, f"expected a 3-D nested tensor, got {x.dim()}-D")
    sizes = x._nested_tensor_size()
    present = _present(sizes, int(sizes[:, 0].max()))
    rows = torch.nn.functional.pad(_rows(x), (0, 0, 1, 0))
    positions = present.flatten().cumsum(0) * present.flatten()
    return rows.index_select(0, positions.to(x.device)).unflatten(0, present.shape), (~present).to(x.device)


def _sizes_from(x: Tensor, mask: Tensor) -> tuple[Tensor, bool]:
    """The sizes of the sequences that `mask` keeps of `x`, and whether each is kept from its start."""
    require(
        mask.dtype == torch.bool, f"Expected mask to be of ScalarType Bool, but got {mask.dtype} instead."
    )
    require(mask.dim() == 2, "Padding mask should be 2D")
    require(x.dim() == 3, "Input should be a 3D tensor, N * L * D")
    require(x.shape[:2] == mask.shape, "Mask size should match input size")
    lengths, has_gap = mask.sum(1), (mask[:, 1:] & ~mask[:, :-1]).any()
    return torch.stack([lengths, torch.full_like(lengths, x.shape[2])], 1).cpu(), not has_gap


@composite(aten._nested_tensor_from_mask_left_aligned)
def is_left_aligned(x: Tensor, mask: Tensor) -> bool:
    return _sizes_from(x, mask)[1]


@composite(aten._nested_tensor_from_mask)
def nested_from_mask(x: Tensor, mask: Tensor, mask_check: bool = True) -> Tensor:
    sizes, is_aligned = _sizes_from(x, mask)
    require(is_aligned or not mask_check, "Mask must be left-aligned without gaps")
    return _pack(x, sizes)


@torch.library.impl(_library, "add.Tensor")
def add(a: Tensor, b: Tensor, alpha: float = 1) -> Tensor:
    require(
        a.is_nested and b.is_nested,
        "On ort, a nested tensor can only be added to another.",
        NotImplementedError,
    )
    sizes = a._nested_tensor_size()
    require(
        torch.equal(sizes, b._nested_tensor_size()),
        "add does not support broadcasting when given a NestedTensor",
    )
    return _nest(torch.add(a.contiguous().values(), b.contiguous().values(), alpha=alpha), sizes)


@torch.library.impl(_library, "native_layer_norm")
def layer_norm(x: Tensor, shape: Sequence[int], *parameters: Any) -> tuple[Tensor, Tensor, Tensor]:
    own = [x.size(dim) for dim in range(-len(shape), 0)]
    require(own == list(shape), f"normalized_shape {list(shape)} doesn't match the input's last sizes {own}")
    y, mean, rstd = torch.native_layer_norm(_rows(x).view(-1, *shape), shape, *parameters)
    return _nest(y, x._nested_tensor_size()), mean.flatten(), rstd.flatten()


@torch.library.impl(_library, "_native_multi_head_attention")
def multi_head_attention(
    query: Tensor, key: Tensor, value: Tensor, *arguments: Any
) -> tuple[Tensor, Tensor | None]:
    mask, need_weights, average_weights = (*arguments[6:], *(None, True, True)[len(arguments) - 6 :])[:3]
    require(mask is None, "NestedTensor with mask is not supported yet")
    require(query is key is value, "On ort, nested tensors support only self-attention.", NotImplementedError)
    x, padding = _unpack(query)
    y, weights = aten._native_multi_head_attention(
        x, x, x, *arguments[:6], padding, need_weights, average_weights, PADDING_MASK
    )
    if weights is not None:
        weights = weights.masked_fill(
            padding[:, :, None] if average_weights else padding[:, None, :, None], 0
        )
    return _pack(y, query._nested_tensor_size()), weights


@torch.library.impl(_library, "_transformer_encoder_layer_fwd")
def encoder_layer(src: Tensor, *arguments: Any) -> Tensor:
    parameters, masks = arguments[:17], arguments[17:18]
    require(all(mask is None for mask in masks), "NestedTensor with mask is not supported yet")
    x, padding = _unpack(src)
    return _pack(
        aten._transformer_encoder_layer_fwd(x, *parameters, padding, PADDING_MASK), src._nested_tensor_size()
    )
