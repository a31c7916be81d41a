"""peft: adapters are read on the host, and end up beside the weights that they adapt."""

from .wrapping import Call, shim


@shim("peft.utils.other", "infer_device")
def pass_over_ort(infer_device: Call) -> str:
    # ort is its last resort before cpu, and it picks without a look at the model.
    return "cpu" if (device := infer_device()) == "ort" else device
