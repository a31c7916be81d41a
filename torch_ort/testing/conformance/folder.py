"""A saved failure, and the folder that holds it."""

import hashlib
import io
import json
import shutil
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch

from .case import PRECISIONS, Accuracy, Tolerance, UsageError
from .compare import Zeros
from .journal import Ending, Graph, Value
from .rerun import Standard

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
_PLAIN_FIELDS = (
    *("on_provider", "optimizers", "kernel_domain", "deterministic", "options"),
    *("error", "provider_nodes", "cpu_nodes", "in_place"),
)
_ARRAYS = ("inputs", "outputs", "torch_outputs")


@dataclass
class Saved:
    failure: dict[str, Any]
    """The entry, suite, dtype, case, stage, status and message."""
    command: str
    provider: str
    library: str | None
    library_sha256: str | None
    options: dict[str, str]
    """With the defaults that torch_ort added."""
    given_options: dict[str, str]
    versions: dict[str, str]
    threads: int
    timeout: float
    standard: Standard
    at_fault: list[str]
    """The graphs that show the failure by themselves."""
    graphs: dict[str, Graph] = field(default_factory=dict)
    """By name, in the order that they ran."""


def sha256(path: str | Path) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def write(folder: Path, saved: Saved) -> None:
    files: dict[str, bytes] = {}
    graphs = [_add_graph(files, name, graph) for name, graph in saved.graphs.items()]
    standard = saved.standard
    manifest = {"format_version": FORMAT_VERSION, **vars(saved)} | {
        "standard": asdict(standard)
        | {
            "tolerance": standard.tolerance._asdict(),
            "zeros": standard.zeros and standard.zeros.name.lower(),
        },
        "graphs": graphs,
        "sha256": {name: hashlib.sha256(data).hexdigest() for name, data in files.items()},
    }
    # An earlier run's graphs would pass for this one's.
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    for name, data in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(data)
    (folder / MANIFEST).write_text(json.dumps(manifest, indent=1) + "\n")


def read(folder: Path) -> Saved:
    if not folder.is_dir():
        raise UsageError(f"There is no folder {folder}.")
    if not (folder / MANIFEST).is_file():
        raise UsageError(f"{folder} has no {MANIFEST}. {_advice(folder)}")
    try:
        manifest = json.loads((folder / MANIFEST).read_text())
        if (version := manifest.pop("format_version")) != FORMAT_VERSION:
            raise UsageError(f"{folder} has format version {version}; this torch_ort reads {FORMAT_VERSION}.")
        files = {name: _checked(folder, name, digest) for name, digest in manifest.pop("sha256").items()}
        graphs = {Path(entry["model"]).stem: _read_graph(files, entry) for entry in manifest["graphs"]}
        saved = Saved(**manifest | {"standard": _read_standard(manifest["standard"]), "graphs": graphs})
        if missing := set(saved.at_fault) - set(graphs):
            raise KeyError(*missing)
        saved.given_options = dict(saved.given_options)
        saved.threads, saved.timeout = int(saved.threads), float(saved.timeout)
        saved.options, saved.failure, saved.versions = map(
            dict, (saved.options, saved.failure, saved.versions)
        )
        return saved
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise UsageError(f"Cannot read {folder} as a failure saved by `check`: {error!r}") from error


def _advice(folder: Path) -> str:
    if inner := sorted(folder.glob(f"*/{MANIFEST}")):
        return f"Name one of the failures in it, such as {inner[0].parent}."
    if (folder / "failure.txt").exists():
        return "An earlier torch_ort saved it, without the provider and its settings. Run `check` again."
    return "Name a folder that `check` has saved."


def _checked(folder: Path, name: str, digest: str) -> bytes:
    if not (folder / name).resolve().is_relative_to(folder.resolve()):
        raise ValueError(f"{name} lies outside the folder")
    if sha256(folder / name) != digest:
        raise UsageError(f"{folder / name} has changed since it was saved.")
    return (folder / name).read_bytes()


def _read_standard(fields: dict[str, Any]) -> Standard:
    accuracy = Accuracy(**fields["accuracy"])
    if accuracy.precision not in (None, *PRECISIONS):
        raise ValueError(f"unknown precision {accuracy.precision}")
    zeros = Zeros[fields["zeros"].upper()] if fields["zeros"] else None
    return Standard(
        Tolerance(**fields["tolerance"]), accuracy, zeros, fields["may_overflow"], fields["against_torch"]
    )


def _add_graph(files: dict[str, bytes], name: str, graph: Graph) -> dict[str, Any]:
    constants = {location: value.data or b"" for location, value in graph.constants.items()}
    # A model finds its constants beside it, under names that an earlier model may have taken.
    collides = any(files.get(location, data) != data for location, data in constants.items())
    home = f"{name}/" if collides else ""
    files[f"{home}{name}.onnx"] = graph.model
    files |= {home + location: data for location, data in constants.items()}
    entry = {"model": f"{home}{name}.onnx", "ending": graph.ending, "constants": _forms(graph.constants)}
    for kind in _ARRAYS:
        values = getattr(graph, kind)
        entry[kind] = _forms(values)
        arrays = {key: _array(value) for key, value in values.items() if value and value.data is not None}
        if arrays or (kind == "inputs" and graph.has_run):
            np.savez(stream := io.BytesIO(), **arrays)
            files[f"{home}{name}.{kind}.npz"] = stream.getvalue()
    return entry | {key: getattr(graph, key) for key in _PLAIN_FIELDS}


def _read_graph(files: Mapping[str, bytes], entry: dict[str, Any]) -> Graph:
    model, ending = Path(entry["model"]), Ending(entry["ending"])
    constants = {
        name: Value(**form, data=files[str(model.with_name(name))])
        for name, form in entry["constants"].items()
    }
    graph = Graph(files[str(model)], constants, ending=ending, **{key: entry[key] for key in _PLAIN_FIELDS})
    for kind in _ARRAYS:
        if kind == "outputs" and ending != Ending.FINISHED:
            graph.outputs = {name: form and Value(**form) for name, form in entry[kind].items()}
        elif entry[kind]:
            arrays = np.load(io.BytesIO(files[str(model.with_suffix(f".{kind}.npz"))]))
            setattr(graph, kind, {name: _value(arrays[name], form) for name, form in entry[kind].items()})
    return graph


def _forms(values: Mapping[str, Value | None]) -> dict[str, Any]:
    return {
        name: v and {"dtype": v.dtype, "shape": v.shape, "on_host": v.on_host} for name, v in values.items()
    }


def _array(value: Value) -> Any:
    if value.dtype != "bfloat16":
        return value.tensor().numpy()
    # NumPy has no bfloat16. It is the upper half of a float32, and a shift keeps the bits of a NaN.
    return (value.tensor().view(torch.int16).int() << 16).view(torch.float32).numpy()


def _value(array: Any, form: dict[str, Any]) -> Value:
    tensor, value = torch.from_numpy(array), Value(**form)
    if value.dtype == "bfloat16":
        tensor = (tensor.view(torch.int32) >> 16).short().view(torch.bfloat16)
    if (tensor.dtype, list(tensor.shape)) != (getattr(torch, value.dtype), value.shape):
        raise ValueError(f"an array is not the {value.dtype}{value.shape} that the manifest names")
    return value.holding(tensor)
