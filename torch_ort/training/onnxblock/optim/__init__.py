"""Blocks that clip gradients and update parameters."""

from . import optim
from .optim import AdamW, ClipGradNorm

__all__ = ["AdamW", "ClipGradNorm", "optim"]
