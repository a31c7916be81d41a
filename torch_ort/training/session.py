"""Edits a copy of a model, and runs it on a provider of the device's pool."""

import copy
from collections.abc import Mapping

import onnx
import onnx.version_converter
from torch import Tensor

from .. import _C
from .editing import OLDEST_OPSET, Editor
from .fusion import fused_copy
from .simplify import drop_identities, fence_casts, read_transposed_in_place


def edit_copy(model: onnx.ModelProto) -> Editor:
    """An editor of a copy of `model`. Converters choose the oldest opset that they can, so that is raised."""
    if any(entry.domain in ("", "ai.onnx") and entry.version < OLDEST_OPSET for entry in model.opset_import):
        return Editor(onnx.version_converter.convert_version(model, OLDEST_OPSET))
    return Editor(copy.deepcopy(model))


class GraphSession:
    """The part of `editor`'s model that its outputs need. It ends the editing."""

    def __init__(self, editor: Editor, provider: _C.Provider, deterministic: bool = False) -> None:
        editor.prune()
        constants = {tensor.name for tensor in editor.graph.initializer}
        self.input_names = [x.name for x in editor.graph.input if x.name not in constants]
        model = fused_copy(editor) if provider.is_cpu else copy.deepcopy(editor.model)
        if provider.is_cpu:
            read_transposed_in_place(model, editor)
        drop_identities(model.graph)
        fence_casts(model.graph)
        self._session = _C.Session(
            provider, model.SerializeToString(), optimize=True, deterministic=deterministic
        )

    def run(self, feeds: Mapping[str, Tensor], fetches: dict[str, Tensor | None]) -> list[Tensor]:
        """Skips the feeds that it does not need. It fills each fetch, or for None makes one on the CPU."""
        return self._session.run({name: feeds[name] for name in self.input_names}, fetches)
