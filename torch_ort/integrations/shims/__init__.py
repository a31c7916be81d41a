"""Wrappers for the places where a library picks its device from a fixed list, or picks ort unasked."""

import os

from . import accelerate, kernels, lightning, peft, safetensors, transformers
from .wrapping import install

__all__ = ["ENABLED", "accelerate", "install", "kernels", "lightning", "peft", "safetensors", "transformers"]

ENABLED = os.environ.get("TORCH_ORT_SHIMS") != "0"
