"""Intel's OpenVINO, as a plugin or built in."""

import json
from types import MappingProxyType

from .generic import Target

_IN_FLOAT32 = {"INFERENCE_PRECISION_HINT": "f32"}


class OpenVino(Target):
    providers = ("OpenVINO",)
    # Unless told so, its plugin computes float32 in 16 bits on hardware that can.
    options = MappingProxyType({"load_config": json.dumps({"CPU": _IN_FLOAT32, "GPU": _IN_FLOAT32})})
