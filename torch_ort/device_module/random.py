"""Seeds and random state. Each index has its generator before it is bound."""

from collections.abc import Iterable

import torch

from .. import _C
from ..providers import Device, index_of

default_generators: tuple[torch.Generator, ...] = tuple(map(_C.default_generator, range(_C.MAX_DEVICES)))


def manual_seed(seed: int) -> None:
    _generator().manual_seed(int(seed))


def manual_seed_all(seed: int) -> None:
    for generator in default_generators:
        generator.manual_seed(int(seed))


def seed() -> None:
    """Seeds the current device's generator with a random number."""
    _generator().seed()


def seed_all() -> None:
    """Seeds every device's generator with one random number."""
    manual_seed_all(_generator().seed())


def initial_seed() -> int:
    return _generator().initial_seed()


def get_rng_state(device: Device = "ort") -> torch.Tensor:
    return _generator(device).get_state()


def get_rng_state_all() -> list[torch.Tensor]:
    return [get_rng_state(index) for index in range(_C.device_count())]


def set_rng_state(new_state: torch.Tensor, device: Device = "ort") -> None:
    # `torch.load(map_location="ort")` moves a saved state along with the weights.
    _generator(device).set_state(new_state.cpu().contiguous())


def set_rng_state_all(new_states: Iterable[torch.Tensor]) -> None:
    for index, state in enumerate(new_states):
        set_rng_state(state, index)


def _generator(device: Device = None) -> torch.Generator:
    return default_generators[index_of(device)]
