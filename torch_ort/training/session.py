"""Edits a copy of a model, and runs it on a provider of the device's pool."""

import copy
from collections.abc import Mapping

import onnx
import onnx.version_converter
from torch import Tensor

from .. import _C
from ..targets import Target, target_of
from .editing import OLDEST_OPSET, Editor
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
        constants = {tensor.name for tensor in editor.graph.initializer}
        self.input_names = [x.name for x in editor.graph.input if x.name not in constants]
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
        return self._session.run({name: feeds[name] for name in self.input_names}, fetches)
