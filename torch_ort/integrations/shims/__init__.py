"""Wrappers for the places where a library picks its device from a fixed list, or picks ort unasked."""

from ..._modules import import_all
from ...modes import is_set
from .wrapping import install

__all__ = ["ENABLED", "install"]

ENABLED = is_set("TORCH_ORT_SHIMS", by_default=True)

import_all(__name__)
