"""`FloatTensor` and its like, with which older scripts choose a device."""

from typing import Any

import torch


class _TensorType(type):
    """`Tensor.type` knows one by its name, such as "torch.ort.FloatTensor"."""

    dtype: torch.dtype

    def __call__(cls, *args: Any, **kwargs: Any) -> torch.Tensor:
        return torch.empty(0, dtype=cls.dtype, device="ort").new(*args, **kwargs)

    def __instancecheck__(cls, x: object) -> bool:
        return isinstance(x, torch.Tensor) and x.type() == cls.__name__


def _tensor_type(name: str) -> type:
    return _TensorType(f"torch.ort.{name}Tensor", (), {"dtype": getattr(torch, f"{name}Tensor").dtype})


BFloat16Tensor = _tensor_type("BFloat16")
BoolTensor = _tensor_type("Bool")
ByteTensor = _tensor_type("Byte")
CharTensor = _tensor_type("Char")
DoubleTensor = _tensor_type("Double")
FloatTensor = _tensor_type("Float")
HalfTensor = _tensor_type("Half")
IntTensor = _tensor_type("Int")
LongTensor = _tensor_type("Long")
ShortTensor = _tensor_type("Short")
