"""Intel's OpenVINO, as a plugin or built in."""

import json
from collections.abc import Mapping

from .. import _C
from ..passes.draft import Pass
from ..passes.nans import keeping_nan
from ..passes.numbers import share_scalars
from ..passes.sizes import fix_scalars
from ..primitives.indices import CheckedIndex
from ..primitives.random import Chance, Uniform
from .generic import Target

_LOSE_NAN = (
    "Relu",
    "Clip",
    "Max",
    "Min",
    "Exp",
    "Greater",
    "GreaterOrEqual",
    "Softmax",
    "LogSoftmax",
    "Cast",
)


class OpenVino(Target):
    providers = ("OpenVINO",)
    gains_by_fixed_sizes = True
    left_to_our_kernels = (CheckedIndex, Chance, Uniform)

    @classmethod
    def default_options(cls, library: str, given: Mapping[str, str]) -> Mapping[str, str]:
        # Unless told so, its plugin computes float32 in 16 bits on hardware that can.
        settings = {"INFERENCE_PRECISION_HINT": "f32"}
        return {"load_config": json.dumps({"CPU": settings, "GPU": settings})}

    def needs_fixed_sizes(self, provider: _C.Provider) -> bool:
        return False

    def passes(self) -> list[Pass]:
        return [fix_scalars, share_scalars, keeping_nan(*_LOSE_NAN), *super().passes()]
