"""Which gradients a backward op returns."""

from collections.abc import Sequence

from ...lower import Out, Value


def wanted(mask: Sequence[bool], *gradients: Value | Out) -> list[Value | Out | None]:
    """The `gradients` that a backward op's `output_mask` asks for."""
    return [gradient if flag else None for flag, gradient in zip(mask, gradients, strict=True)]
