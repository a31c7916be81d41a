"""The names and shapes of a model's inputs and outputs."""

import numbers
from collections.abc import Mapping
from typing import Any, NamedTuple


class Port(NamedTuple):
    name: str
    shape: list[int | str]
    """A string names a dynamic dimension."""
    is_loss: bool = False


class ModelDescription:
    """A checked copy of `{'inputs': [(name, shape)], 'outputs': [(name, shape[, is_loss])]}`."""

    def __init__(self, description: Mapping[str, Any]) -> None:
        if not isinstance(description, Mapping) or set(description) != {"inputs", "outputs"}:
            raise ValueError(f"model_desc must be a dict of 'inputs' and 'outputs', not {description!r}.")
        self.inputs = _ports(description["inputs"], "inputs")
        self.outputs = _ports(description["outputs"], "outputs")
        self.input_names = [port.name for port in self.inputs]
        self.output_names = [port.name for port in self.outputs]
        losses = [port.name for port in self.outputs if port.is_loss]
        if len(losses) != 1:
            raise ValueError(
                f"model_desc must mark exactly one output as the loss, as in ('loss', [], True); "
                f"it marks {len(losses)}."
            )
        self.loss_name = losses[0]


def _ports(entries: Any, side: str) -> list[Port]:
    form, lengths = ("(name, shape)", [2]) if side == "inputs" else ("(name, shape[, is_loss])", [2, 3])
    if not isinstance(entries, list | tuple) or not entries:
        raise ValueError(f"model_desc['{side}'] must be a list of one or more {form}, not {entries!r}.")
    ports: list[Port] = []
    for entry in entries:
        if not (isinstance(entry, list | tuple) and len(entry) in lengths and _is_valid(Port(*entry))):
            raise ValueError(
                f"model_desc['{side}'] holds {entry!r}, which is not {form} with a shape that is a list of "
                "sizes and names of dynamic dimensions."
            )
        if any(port.name == entry[0] for port in ports):
            raise ValueError(f"model_desc['{side}'] names {entry[0]!r} twice.")
        ports.append(Port(entry[0], list(entry[1]), *entry[2:]))
    return ports


def _is_valid(port: Port) -> bool:
    return (
        isinstance(port.name, str)
        and bool(port.name)
        and isinstance(port.is_loss, bool)
        and isinstance(port.shape, list | tuple)
        and all(map(_is_size, port.shape))
    )


def _is_size(size: Any) -> bool:
    if isinstance(size, str):
        return bool(size)
    return isinstance(size, numbers.Integral) and not isinstance(size, bool) and int(size) >= 0
