"""ORT's WebGPU plugin."""

from ..passes.draft import Pass
from ..passes.nans import keeping_nan
from ..passes.numbers import share_scalars
from .generic import Target


class WebGpu(Target):
    providers = ("WebGpu",)

    def passes(self) -> list[Pass]:
        return [keeping_nan("Relu", "Clip", "Max", "Min"), share_scalars, *super().passes()]
