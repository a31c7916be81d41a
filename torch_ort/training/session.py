"""Edits a copy of a model, and runs it on a provider of the device's pool."""

import copy
import re
from collections.abc import Mapping

import onnx
import onnx.version_converter
import torch
from onnx import numpy_helper
from torch import Tensor

from .. import _C
from ..targets import Target, target_of
from .arrays import to_tensor
from .editing import OLDEST_OPSET, Editor
from .labels import refuse_negative_labels
from .large_models import excess
from .rewriting import rewritten_copy
from .simplify import drop_identities, fence_casts


def edit_copy(model: onnx.ModelProto) -> Editor:
    """An editor of a copy of `model`. Converters choose the oldest opset that they can, so that is raised."""
    if any(entry.domain in ("", "ai.onnx") and entry.version < OLDEST_OPSET for entry in model.opset_import):
        return Editor(onnx.version_converter.convert_version(model, OLDEST_OPSET))
    return Editor(copy.deepcopy(model))


class GraphSession:
    """The part of `editor`'s model that its outputs need. It ends the editing."""

    def __init__(self, editor: Editor, provider: _C.Provider, deterministic: bool = False) -> None:
        editor.prune()
        refuse_negative_labels(editor.graph)
        constants = {tensor.name for tensor in editor.graph.initializer}
        self.input_names = [x.name for x in editor.graph.input if x.name not in constants]
        self._held = {t.name: to_tensor(numpy_helper.to_array(t)) for t in excess(editor.graph.initializer)}
        editor.make_inputs(list(self._held))
        target = target_of(provider)
        model = rewritten_copy(editor, target.model_passes)
        drop_identities(model.graph)
        fence_casts(model.graph)
        self._session = _C.Session(
            provider,
            model.SerializeToString(),
            optimizers=Target.optimizers,  # A target's own need the compiler's fences.
            kernel_domain=target.kernel_domain,
            deterministic=deterministic,
        )

    def run(self, feeds: Mapping[str, Tensor], fetches: dict[str, Tensor | None]) -> list[Tensor]:
        """Skips the feeds that it does not need. It fills each fetch, or for None makes one on the CPU."""
        inputs = {name: feeds[name] for name in self.input_names}
        try:
            return self._session.run(inputs | self._held, fetches)
        except RuntimeError as error:
            if re.search("(?i)out of (range|data bounds)", str(error)) and (ranges := _ranges(inputs)):
                raise RuntimeError(
                    f"A label or an index is out of range: {ranges}. Labels count the classes from 0."
                ) from error
            raise


def _ranges(inputs: Mapping[str, Tensor]) -> str:
    integers = {name: x for name, x in inputs.items() if x.dtype in (torch.int32, torch.int64) and x.numel()}
    return ", ".join(f"{name!r} runs from {int(x.min())} to {int(x.max())}" for name, x in integers.items())
