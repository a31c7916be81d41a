"""Fusions that serve every target, one in each file. Importing a file adds its rewrites to the pipeline."""

from .._modules import import_all
from .rewriting import REWRITES, rewrite
from .terms import Term, either, node, optional

__all__ = ["REWRITES", "Term", "either", "node", "optional", "rewrite"]

import_all(__name__)
