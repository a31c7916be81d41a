"""ORT's WebGPU plugin."""

from ..passes.draft import Pass
from ..passes.nans import keeping_nan, spoil_rows
from ..passes.numbers import share_scalars
from .generic import Target


class WebGpu(Target):
    providers = ("WebGpu",)
    shares_allocators = False  # With them, 0.5.0 computes wrong numbers in graphs of several nodes.

    def passes(self) -> list[Pass]:
        guards = [keeping_nan("Relu", "Clip", "Max", "Min"), spoil_rows]
        return [*guards, share_scalars, *super().passes()]
