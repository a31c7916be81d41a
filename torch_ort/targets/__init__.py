"""All that is known of particular providers, in a file or folder for each."""

from .._modules import import_all
from .generic import Target, default_options, target_of

__all__ = ["Target", "default_options", "target_of"]

import_all(__name__)
