"""Adapters for other libraries. None of them is imported before the program imports it."""

from . import distributed, shims

distributed.register()
if shims.ENABLED:
    shims.install()
