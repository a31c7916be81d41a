"""Runs an edited model on a provider of the device's pool."""

from collections.abc import Mapping

from torch import Tensor

from .. import _C
from .editing import Editor
from .fusion import fused_copy


class GraphSession:
    """The part of `editor`'s model that its outputs need. It ends the editing."""

    def __init__(self, editor: Editor, provider: _C.Provider, deterministic: bool = False) -> None:
        editor.prune()
        constants = {tensor.name for tensor in editor.graph.initializer}
        self.input_names = [x.name for x in editor.graph.input if x.name not in constants]
        model = fused_copy(editor) if provider.is_cpu else editor.model
        self._session = _C.Session(
            provider, model.SerializeToString(), optimize=True, deterministic=deterministic
        )

    def run(self, feeds: Mapping[str, Tensor], fetches: dict[str, Tensor | None]) -> list[Tensor]:
        """Skips the feeds that it does not need. It fills each fetch, or for None makes one on the CPU."""
        return self._session.run({name: feeds[name] for name in self.input_names}, fetches)
