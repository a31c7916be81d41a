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
