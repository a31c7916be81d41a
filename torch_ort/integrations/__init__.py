"""Adapters for other libraries. Those for transformers and Lightning load only when imported by name."""

from . import distributed

distributed.register()
