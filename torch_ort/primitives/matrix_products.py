"""Matrix products."""

from ..graph import Builder, Primitive, Type, Value
from ..graph.shapes import same


def uncover(x: Value) -> Value:
    """`x` with its Transpose last, if it has one that widening hides."""
    narrow = x.source("Cast")
    if narrow is not x and (node := narrow.made_by("Transpose")):
        return node.operands[0].cast(x.dtype).permute(node.attrs["perm"])
    return x


class Linear(Primitive):
    """`a @ b + addend` for matrices of floats that are not empty."""

    a: Value
    b: Value
    addend: Value | None = None

    def results(self) -> list[Type]:
        return [(self.a.dtype, (self.a.shape[0], self.b.shape[1]))]

    def expand(self, g: Builder) -> Value:
        operands, flags = self.as_gemm()
        return g.node("Gemm", operands, self.results(), "", **flags)[0]

    def as_gemm(self) -> tuple[list[Value], dict[str, int]]:
        """Gemm's operands and attributes. A transposed operand is a flag, not a copy."""
        a, b = uncover(self.a), uncover(self.b)
        left, right = a.source("Transpose"), b.source("Transpose")
        operands = [left, right] if self.addend is None else [left, right, self.addend.source("Expand")]
        return operands, {"transA": int(left is not a), "transB": int(right is not b)}


class BatchProduct(Primitive):
    """`a @ b` for two batches of equally many matrices that are not empty."""

    a: Value
    b: Value

    def results(self) -> list[Type]:
        return [(self.a.dtype, (*self.a.shape[:2], self.b.shape[2]))]

    def expand(self, g: Builder) -> Value:
        return g.node("MatMul", self.factors(), self.results())[0]

    def factors(self) -> tuple[Value, Value]:
        """`a` and `b`, of which one may be left to broadcast."""
        single = _without_repeats(self.b)
        return (_without_repeats(self.a), self.b) if single is self.b else (self.a, single)


def _without_repeats(x: Value) -> Value:
    """A batch that repeats one matrix, as a batch of one."""
    source = x.source("Expand")
    return source if source is not x and source.rank == 3 and same(source.shape[1:], x.shape[1:]) else x


def batch_product(a: Value, b: Value) -> Value:
    """`a @ b` for two batches of equally many matrices."""
    if a.is_empty or b.is_empty:
        return a.g.full((*a.shape[:2], b.shape[2]), 0, a.dtype)
    return BatchProduct(a, b).output
