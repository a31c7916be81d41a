"""The releases of torch that are supported, and all that differs between them.

The build reads this file too, so it imports nothing of the package.
"""

import torch

SUPPORTED = ("2.13", "2.14", "2.15", "2.16")
"""Each has an extension of its own in the wheel. A later one can be tried from source."""

TORCH = ".".join(torch.__version__.split(".")[:2])
"""The installed one. Its patch releases, and its builds for any hardware, share an extension."""

EXTENSION_FOLDER = f"_for_torch_{TORCH.replace('.', '_')}"


def is_before(release: str) -> bool:
    return [*map(int, TORCH.split("."))] < [*map(int, release.split("."))]


def refuse_if_too_old() -> None:
    if is_before(SUPPORTED[0]):
        raise ImportError(
            f"torch_ort supports torch {SUPPORTED[0]} to {SUPPORTED[-1]}, but torch {torch.__version__} is "
            f"installed. Upgrade it: pip install 'torch=={SUPPORTED[-1]}.*'"
        )


# Where `cpu`'s answer has changed, the device gives that of the installed release.

ARANGE_TRUNCATES_BOUNDS = is_before("2.14")
"""For int64, before it counts the elements."""
INTEGER_BOUNDS_MUST_FIT = is_before("2.15")
"""Later, `clamp` and `hardtanh` take a bound beyond the dtype's range, if no element could pass it."""
LINEAR_POSITIONS_ROUND_ONCE = is_before("2.15")
"""Whether `interpolate` finds them by a fused multiply-add."""
SOFTSHRINK_KEEPS_SIGNS = is_before("2.16")
"""Whether it shrinks a small negative number to -0."""
ANGLE_IGNORES_SIGN_OF_ZERO = is_before("2.16")
HAS_TORCHSCRIPT = is_before("2.16")
