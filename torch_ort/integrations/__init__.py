"""Adapters for other libraries. Those for transformers and Lightning load only when imported by name."""

import os

from . import distributed

distributed.register()
# By default a pretrained transformers model asks the `kernels` package for its device's kernels at each
# `train()` and `eval()`, and that raises for a device it does not know.
os.environ.setdefault("USE_HUB_KERNELS", "0")
