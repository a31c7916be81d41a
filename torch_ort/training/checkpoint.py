"""Checkpoints: safetensors files whose metadata holds a format version and, in JSON, all but tensors."""

import json
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import safetensors
import safetensors.torch
import torch

from .arrays import to_array, to_tensor
from .files import PathLike, write_atomically

FORMAT = "torch_ort.training"
VERSION = 1

_SEQUENCES = {"list": list, "tuple": tuple, "set": set}


class CheckpointError(RuntimeError):
    """A checkpoint cannot be read, or does not fit the model."""


def save(path: PathLike, kind: str, contents: Mapping[str, Any], overwrite: bool = True) -> None:
    """Writes `contents` atomically. `kind` names the front end that can read it.

    The values are tensors, NumPy arrays, numbers, strings, bytes, None, and dicts, lists, tuples and sets of
    those. Anything else raises `TypeError`.
    """
    tensors: dict[str, torch.Tensor] = {}
    tree = json.dumps(_encode(contents, "", tensors))
    metadata = {"format": FORMAT, "version": str(VERSION), "kind": kind, "contents": tree}
    write_atomically(path, safetensors.torch.save(tensors, metadata), overwrite)


def load(path: PathLike, kind: str) -> dict[str, Any]:
    """What `save` was given, with tensors on the CPU."""
    name = os.fspath(path)
    with open(name, "rb"):  # Python's errors name the file and the cause; those of safetensors do not.
        pass
    try:
        with safetensors.safe_open(name, "pt") as file:
            metadata = file.metadata() or {}
            _check_header(name, metadata, kind)
            tensors = {key: file.get_tensor(key).clone() for key in file.keys()}  # noqa: SIM118
    except safetensors.SafetensorError as error:
        raise CheckpointError(f"{name} is cut off, or is not a checkpoint of {FORMAT} ({error}).") from None
    try:
        return dict(_decode(json.loads(metadata["contents"]), tensors))
    except (KeyError, TypeError, ValueError, RuntimeError) as error:
        raise CheckpointError(f"{name} is damaged: its contents cannot be read ({error!r}).") from None


def _check_header(name: str, metadata: Mapping[str, str], kind: str) -> None:
    version = metadata.get("version", "")
    if metadata.get("format") != FORMAT or not version.isdecimal():
        raise CheckpointError(f"{name} is a safetensors file, but not a checkpoint of {FORMAT}.")
    if int(version) > VERSION:
        raise CheckpointError(
            f"{name} has format version {version}, and this torch_ort reads up to version {VERSION}. "
            "Load it with a newer torch_ort."
        )
    if metadata.get("kind") != kind:
        raise CheckpointError(f"{name} is a checkpoint of {metadata.get('kind')}, not of {kind}.")


def _encode(item: Any, where: str, tensors: dict[str, torch.Tensor]) -> Any:
    """`item` for JSON: itself, or a pair of a tag and contents. Tensors go to `tensors`."""

    def store(tensor: Any) -> str:
        key = where
        while key in tensors or key == "__metadata__":
            key += "'"
        tensors[key] = to_tensor(tensor)
        return key

    def inner(key: object, value: Any) -> Any:
        return _encode(value, f"{where}/{key}" if where else str(key), tensors)

    if isinstance(item, torch.Tensor):
        return ["tensor", store(item)]
    if isinstance(item, np.ndarray | np.generic) and (item.dtype.kind in "biuf" or item.dtype == "bfloat16"):
        return ["array" if isinstance(item, np.ndarray) else "scalar", store(item)]
    if item is None or isinstance(item, bool | int | float | str):
        return item
    if isinstance(item, bytes):
        return ["bytes", store(np.frombuffer(item, np.uint8))]
    if isinstance(item, Mapping):
        return ["dict", [[inner(key, key), inner(key, value)] for key, value in item.items()]]
    for tag, sequence in _SEQUENCES.items():
        if isinstance(item, sequence):
            return [tag, [inner(*pair) for pair in enumerate(item)]]
    raise TypeError(
        f"A checkpoint holds no pickles, so it cannot store the {type(item).__name__} at {where}. "
        "Use tensors, numeric arrays, numbers, strings, bytes, None, dicts, lists, tuples and sets."
    )


def _decode(item: Any, tensors: Mapping[str, torch.Tensor]) -> Any:
    match item:
        case ["tensor", key]:
            return tensors[key]
        case ["array", key]:
            return to_array(tensors[key])
        case ["scalar", key]:
            return to_array(tensors[key])[()]
        case ["bytes", key]:
            return tensors[key].numpy().tobytes()
        case ["dict", pairs]:
            return {_decode(key, tensors): _decode(value, tensors) for key, value in pairs}
        case [tag, items]:
            return _SEQUENCES[tag](_decode(x, tensors) for x in items)
    return item
