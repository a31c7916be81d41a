"""Intel's OpenVINO, as a plugin or built in."""

from .target import OpenVino

__all__ = ["OpenVino"]
