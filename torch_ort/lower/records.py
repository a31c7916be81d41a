"""Calls and queued calls, as C++ describes them (csrc/python/records.cpp).

Sizes, strides, offsets and scalars are not in a description. They are listed apart, as words.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

import torch


@dataclass(frozen=True, slots=True)
class TensorType:
    """A tensor on the device. Its words are its sizes, strides, offset, and its storage's length."""

    dtype: torch.dtype
    rank: int


@dataclass(frozen=True, slots=True)
class NumberType:
    """A number that reaches the lowering as a symbol. It takes one word."""

    kind: Literal["bool", "int", "float"]
    dtype: torch.dtype | None
    """That of a 0-dim CPU tensor, or None for a Python number."""


Plain: TypeAlias = bool | int | float | str | torch.dtype | torch.memory_format | None
Argument: TypeAlias = "TensorType | NumberType | Plain | list[Argument]"


@dataclass(frozen=True, slots=True)
class Description:
    """One call. Its words are a random key, those of its arguments, then the sizes of its `results`."""

    lowering: int
    name: str
    default_dtype: torch.dtype
    arguments: list[Argument]
    results: list[TensorType | None]
    """What PyTorch's shape rule gave, if the op uses one."""
    may_approximate: bool
    allows_tf32_products: bool = False
    allows_tf32_convolutions: bool = False


@dataclass(frozen=True, slots=True)
class Record:
    """A queued call. Its words are those of its description, then those of its destinations."""

    description: Description
    """Records of equal calls may share it."""
    destinations: list[TensorType | None]
    slots: list[int]
    """The storage of each tensor among the arguments, then of each destination."""


@dataclass(frozen=True, slots=True)
class Recording:
    """Consecutive records, as one graph sees them."""

    records: list[Record]
    alive: list[bool]
    """For each slot, whether these records write its storage, and anything can read it afterwards."""
    words: list[int]
    """Those of each record in turn: integers, or the bits of doubles."""
    first_alike: Sequence[int] = ()
    """If given, the first record with the same words as each. Only that one has them listed."""
