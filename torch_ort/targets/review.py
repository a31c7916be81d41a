"""Notices a provider that takes little of the work, which would otherwise look like a slow one."""

from collections import Counter
from collections.abc import Mapping

from ..passes.split import HEAVY

_ENOUGH_NODES, _ENOUGH_IF_NONE_IS_TAKEN, _LONGEST_LOG = 64, 8, 400
_RUNTIMES_OWN_WARNINGS = ("Some nodes were not assigned", "Rerunning with verbose")


class Review:
    def __init__(self, name: str) -> None:
        self._name = name
        self._taken: Counter[str] = Counter()
        self._left: Counter[str] = Counter()
        self._has_spoken = False

    def note(self, taken: Mapping[str, int], left: Mapping[str, int], objection: str, log: str) -> str:
        """Counts the nodes of a new graph. Returns a warning at most once, and otherwise nothing."""
        self._taken.update(taken)
        self._left.update({} if objection else left)
        if self._has_spoken:
            return ""
        heavy_taken, heavy_left = (Counter({op: n[op] for op in HEAVY if n.get(op)}) for n in (taken, left))
        # A provider may find a lone op not worth its while, and still take it in a longer graph.
        is_lone = heavy_left.total() == 1 and not objection and all(self._taken[op] for op in heavy_left)
        if heavy_left.total() > heavy_taken.total() and not is_lone:
            return self._warning(
                "a graph's products and convolutions", heavy_taken, heavy_left, objection, log
            )
        count = self._taken.total()
        is_enough = self._left.total() >= (_ENOUGH_NODES if count else _ENOUGH_IF_NONE_IS_TAKEN)
        if is_enough and self._left.total() > 3 * count and self._taken.keys().isdisjoint(HEAVY):
            return self._warning("the nodes so far", self._taken, self._left, "", log)
        return ""

    def _warning(self, what: str, taken: Counter[str], left: Counter[str], objection: str, log: str) -> str:
        self._has_spoken = True
        ops = ", ".join(op for op, _ in left.most_common(4))
        own = " ".join(s for s in log.splitlines() if s and not s.startswith(_RUNTIMES_OWN_WARNINGS))
        said = f". Its log has: {own[:_LONGEST_LOG].rstrip('.')}" if own else ""
        reason = objection or f"it declined them, with these dtypes, attributes and sizes{said}"
        return (
            f"{self._name} takes {taken.total() or 'none'} of {what} ({(taken + left).total()} in all). "
            f"ONNX Runtime's CPU provider runs the rest, such as {ops}, as {reason}. "
            "torch_ort.stats().cpu_nodes counts them, and TORCH_ORT_LOG=info shows the provider's log."
        )
