"""A graph that passes can edit: who reads a value, replacing it, and the order of the nodes."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence

from .builder import Builder, Node
from .symbols import hint
from .value import Value

# Ops that read one view share these, so their origins say nothing of the op that takes them in.
_SHARED_MOVES = ("Reshape", "Transpose", "Expand", "Identity")


class EditableGraph:
    """The nodes that `outputs` need. New ones are built with `g`, and enter when they replace something.

    A node leaves as soon as nothing needs it. As ONNX requires, each output is a value of its own that a node
    computes.
    """

    def __init__(self, g: Builder, outputs: Iterable[Value], nodes: Iterable[Node] | None = None) -> None:
        """`nodes` gives the order to keep, by default that in which `g` built them."""
        self.g = g
        self.outputs: list[Value] = []
        self.edits = 0
        """How often it has changed."""
        self._output_at: dict[Value, int] = {}
        self._users: dict[Value, dict[Node, None]] = {}
        self._places: dict[Node, int] = {}
        self._ordered: list[Node] | None = None
        self._entered: list[Node] = []
        for position, value in enumerate(outputs):
            self.outputs.append(value := self._as_output(value))
            self._output_at[value] = position
            self._enter(value, 0)
        places = enumerate(g.nodes if nodes is None else nodes)
        self._places.update({node: place for place, node in places if node in self._places})
        self._entered.clear()

    def __contains__(self, node: Node | None) -> bool:
        return node in self._places

    @property
    def nodes(self) -> list[Node]:
        """Each after those that it reads, and a new one where the one that it replaced was.

        Edits do not change a list that was given out, so it may hold nodes that have left.
        """
        if self._ordered is None:
            self._ordered = _in_order(sorted(self._places, key=self._places.__getitem__))
        return self._ordered

    @property
    def ops(self) -> set[str]:
        return {node.op for node in self._places}

    def each(self, *ops: str) -> Iterable[Node]:
        """The nodes of these `ops`, in order, skipping those that edits remove meanwhile."""
        if not self.ops.isdisjoint(ops):
            yield from (node for node in self.nodes if node.op in ops and node in self._places)

    def users(self, value: Value) -> Collection[Node]:
        return self._users.get(value, {}).keys()

    def is_output(self, value: Value) -> bool:
        return value in self._output_at

    def is_used(self, value: Value) -> bool:
        return value in self._output_at or bool(self._users.get(value))

    def sole_user(self, value: Value) -> Node | None:
        """The one node that reads `value`, if that is all that needs it and reads it once."""
        users = [user for user in self.users(value) for operand in user.inputs if operand is value]
        return users[0] if len(users) == 1 and not self.is_output(value) else None

    def replace(self, replacements: Mapping[Value, Value]) -> None:
        """Makes all that needs a key use its value, which must have the same type and not depend on it."""
        left = []
        for old, new in replacements.items():
            if new is old or not self.is_used(old):
                continue
            assert old.node is not None, f"{old.name} is an input, and cannot be replaced"
            if new.dtype != old.dtype or list(map(hint, new.shape)) != list(map(hint, old.shape)):
                raise TypeError(f"{old} cannot be replaced by {new}, which has another type")
            users, place = list(self.users(old)), self._places[old.node]
            if self.is_output(old):
                self._move_output(self._output_at[old], new, place)
            for user in users:
                self._rewire(user, old, new, place)
            left.append(old)
        self._release(left, [old.node for old in left])

    def replace_node(self, node: Node, results: Value | Sequence[Value]) -> None:
        self.replace(
            dict(zip(node.outputs, [results] if isinstance(results, Value) else results, strict=True))
        )

    def replace_operand(self, node: Node, old: Value, new: Value) -> None:
        """Makes `node` alone read `new`, which holds the same elements as `old` and may be made from it."""
        self._rewire(node, old, new, self._places[node])
        self._release([old], [node])

    def add_output(self, value: Value) -> None:
        self.outputs.append(value := self._as_output(value))
        self._output_at[value] = len(self.outputs) - 1
        self._enter(value, max(self._places.values(), default=0))
        self._entered.clear()

    def replace_output(self, position: int, new: Value) -> None:
        """Unlike `replace`, this may change the shape."""
        old = self.outputs[position]
        assert old.node is not None
        self._move_output(position, new, self._places[old.node])
        self._release([old], [old.node])

    def take_over(self, node: Node) -> None:
        """Makes `node` compute its outputs, in place of the nodes that do. They keep their names."""
        replaced = list(dict.fromkeys(value.node for value in node.outputs if value.node is not None))
        assert all(v in node.outputs or not self.is_used(v) for old in replaced for v in old.outputs)
        place = max(self._places[old] for old in replaced)
        for old in replaced:
            self.g.forget(old)
        for value in node.outputs:
            value.node = node
        self._enter(node.outputs[0], place)
        self._release([value for old in replaced for value in self._remove(old)], replaced)

    def _as_output(self, value: Value) -> Value:
        return self.g.alias(value) if value.node is None or value in self._output_at else value

    def _move_output(self, position: int, new: Value, place: int) -> None:
        del self._output_at[self.outputs[position]]
        self.outputs[position] = new = self._as_output(new)
        self._output_at[new] = position
        self._enter(new, place)

    def _rewire(self, node: Node, old: Value, new: Value, place: int) -> None:
        self._enter(new, place)
        del self._users[old][node]
        self._users.setdefault(new, {})[node] = None
        self.g.forget(node)
        node.set_inputs([new if value is old else value for value in node.inputs])

    def _enter(self, value: Value, place: int) -> None:
        self.edits += 1
        self._ordered, pending = None, [value]
        while pending:
            node = pending.pop().node
            if node is not None and node not in self._places:
                self._places[node] = place
                self._entered.append(node)
                for operand in node.operands:
                    self._users.setdefault(operand, {})[node] = None
                    pending.append(operand)

    def _remove(self, node: Node) -> list[Value]:
        del self._places[node]
        for operand in (operands := node.operands):
            self._users[operand].pop(node, None)
        return operands

    def _release(self, pending: list[Value], replaced: Iterable[Node | None]) -> None:
        """Ends an edit: removes what is no longer needed, and gives its origins to the nodes that entered."""
        gone = [node for node in replaced if node is not None]
        while pending:
            node = pending.pop().node
            if node in self._places and not any(map(self.is_used, node.outputs)):
                pending += self._remove(node)
                if node.op not in _SHARED_MOVES:
                    gone.append(node)
        if self._entered:
            origins = tuple(sorted({origin for node in gone for origin in node.origins}))
            for node in self._entered:
                node.origins = origins
            self._entered.clear()


def _in_order(nodes: Sequence[Node]) -> list[Node]:
    """`nodes` sorted so that each follows those that it reads, and otherwise as they are."""
    ordered: dict[Node, None] = {}
    waiting: set[Node] = set()
    pending = list(reversed(nodes))
    while pending:
        node = pending.pop()
        missing = [v.node for v in node.inputs if v is not None and v.node and v.node not in ordered]
        if not missing:
            ordered[node] = None
            continue
        assert node not in waiting, f"{node.outputs[0].name} depends on itself"
        waiting.add(node)
        pending += [node, *reversed(missing)]
    return list(ordered)


def depends_on(value: Value, node: Node) -> bool:
    """Whether `value` is computed by `node`, or from its results."""
    seen: set[Node] = set()
    pending = [value]
    while pending and node not in seen:
        if (source := pending.pop().node) is not None and source not in seen:
            seen.add(source)
            pending += source.operands
    return node in seen
