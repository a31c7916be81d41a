"""Batches of consecutive rows."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ..placement import parse_device

if TYPE_CHECKING:
    from onnxruntime import OrtValue


def _part(whole: str, position: int) -> property:
    """The features, the labels or the weights, which may be None."""
    return property(lambda loader: (*getattr(loader, whole), None)[position])


class OrtDataLoader:
    """Cuts `X`, `y` and `sample_weight` into batches. A pass has ceil(rows / batch_size) of them, all full.

    With `random_iter`, each batch starts at a row drawn from NumPy's global generator. Without it they follow
    one another, and the last moves back to stay full. A `batch_size` below 1 means all rows at once.
    """

    X_np, y_np, w_np = (_part("data_np", position) for position in range(3))
    X_ort, y_ort, w_ort = (_part("data_ort", position) for position in range(3))

    def __init__(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        batch_size: int = 20,
        device: str = "cpu",
        random_iter: bool = True,
    ) -> None:
        parse_device(device)
        self.batch_size, self.device, self.random_iter = batch_size, device, random_iter
        features, labels = as_array(X, "X"), as_array(y, "y")
        data = {"X": features, "y": labels[:, None] if labels.ndim == 1 else labels}
        if sample_weight is not None:
            data["sample_weight"] = as_array(sample_weight, "sample_weight").reshape(-1)
        for name, array in data.items():
            if len(array) != len(features):
                raise ValueError(f"X has {len(features)} rows, but {name} has {len(array)}.")
        self.data_np = tuple(data.values())

    def __len__(self) -> int:
        """The number of rows, not of batches."""
        return len(self.data_np[0])

    def __repr__(self) -> str:
        return f"{type(self).__name__}(..., ..., batch_size={self.batch_size!r}, device={self.device!r})"

    @property
    def desc(self) -> list[tuple[tuple[int, ...], np.dtype]]:
        """The shape and dtype of each array of `data_np`."""
        return [(array.shape, array.dtype) for array in self.data_np]

    @property
    def data_ort(self) -> tuple[OrtValue, ...]:
        """The whole set, as values of Python's `onnxruntime`."""
        return self._as_values(self.data_np)

    def iter_numpy(self) -> Iterator[tuple[np.ndarray, ...]]:
        """One pass of `(X, y)` or `(X, y, sample_weight)`."""
        rows, size = len(self), self.batch_size
        if not 0 < size < rows:
            yield self.data_np
            return
        for position in range(0, rows, size):
            start = np.random.randint(rows - size + 1) if self.random_iter else min(position, rows - size)
            yield tuple(array[start : start + size] for array in self.data_np)

    def iter_ortvalue(self) -> Iterator[tuple[OrtValue, ...]]:
        """The same, as values for the caller's own `onnxruntime.InferenceSession`."""
        return map(self._as_values, self.iter_numpy())

    def iter_bind(self, bind: Any, names: Sequence[str]) -> Iterator[int]:
        """Binds each batch to the first of `names` in a session's `io_binding()`, and yields its rows."""
        from onnxruntime import IOBinding

        if len(names) < len(self.data_np):
            raise ValueError(f"A batch has {len(self.data_np)} arrays, but the names are only {list(names)}.")
        for batch in self.iter_ortvalue():
            for name, value in zip(names, batch, strict=False):
                # Programs for onnxcustom pass the C object that an IOBinding wraps.
                bind.bind_ortvalue_input(name, value if isinstance(bind, IOBinding) else value._ortvalue)
            yield batch[0].shape()[0]

    def _as_values(self, arrays: tuple[np.ndarray, ...]) -> tuple[OrtValue, ...]:
        from onnxruntime import OrtValue

        # That module is a runtime of its own, which cannot reach the memory of an ort device.
        kind, index = parse_device(self.device)
        where = ("cuda", index) if kind == "cuda" else ("cpu", 0)
        return tuple(OrtValue.ortvalue_from_numpy(array, *where) for array in arrays)


def to_numpy(data: Any, name: str) -> np.ndarray:
    """The elements of an array, a list, a DataFrame or an `OrtValue`, with rows in the first dim."""
    if hasattr(data, "toarray"):
        raise TypeError(f"{name} is sparse: pass {name}.toarray().")
    try:
        array = data.numpy() if type(data).__name__ == "OrtValue" else np.asarray(data)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold numbers, in rows of one length: {error}") from None
    if not array.ndim:
        raise ValueError(f"{name} must have rows, but is {data!r}.")
    return array


def as_array(data: Any, name: str) -> np.ndarray:
    """The same, as contiguous numbers."""
    array = to_numpy(data, name)
    try:
        return np.ascontiguousarray(array, None if array.dtype.kind in "biuf" else np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold numbers: {error}") from None
