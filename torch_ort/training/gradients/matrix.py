"""Gradients of matrix products."""

from ...graph import Value
from .. import dynamic
from .broadcasting import unbroadcast
from .rule import Gradients, Op, gradient


@gradient("Gemm")
def gemm(op: Op, dy: Value) -> Gradients:
    a, b, flip_a, flip_b = op[0], op[1], op.attr("transA", 0), op.attr("transB", 0)

    def product(left: Value, flip_left: int, right: Value, flip_right: int) -> Value:
        return op.g.op("Gemm", left, right, alpha=op.attr("alpha"), transA=flip_left, transB=flip_right)

    da = product(b, flip_b, dy, 1) if flip_a else product(dy, 0, b, 1 - flip_b)
    db = product(dy, 1, a, flip_a) if flip_b else product(a, 1 - flip_a, dy, 0)
    if not op.needs(2):
        return [da, db]
    dc, beta = unbroadcast(op, dy, op[2], [op.editor.dims(op.y) or (None, None)]), op.attr("beta", 1)
    return [da, db, dc if beta == 1 else dc * beta]


def _transposed(x: Value, rank: int) -> Value:
    return x.permute([*range(rank - 2), rank - 1, rank - 2])


@gradient("MatMul")
def matmul(op: Op, dy: Value) -> Gradients:
    g, a, b = op.g, op[0], op[1]
    dims_a, dims_b = op.dims(a), op.dims(b)
    if len(dims_b) == 1:
        column = dynamic.unsqueeze(dy, [-1])
        return [column * b, dynamic.total(column * a, range(len(dims_a) - 1))]
    if len(dims_a) == 1:
        row = dynamic.unsqueeze(dy, [-2])
        da = dynamic.total(row * b, [*range(len(dims_b) - 2), len(dims_b) - 1])
        return [da, dynamic.unsqueeze(a, [-1]) * row]
    da = g.op("MatMul", dy, _transposed(b, len(dims_b)))
    if len(dims_b) == 2:
        # A linear layer: one product over all rows, in place of one per batch element and their sum.
        rows_a, rows_dy = (x if len(dims_a) == 2 else g.op("Flatten", x, axis=-1) for x in (a, dy))
        return [da, g.op("Gemm", rows_a, rows_dy, transA=1)]
    db = g.op("MatMul", _transposed(a, len(dims_a)), dy)
    return [unbroadcast(op, da, a, [(*dims_b[:-2], 1, 1)]), unbroadcast(op, db, b, [(*dims_a[:-2], 1, 1)])]


@gradient("Einsum")
def einsum(op: Op, dy: Value) -> Gradients:
    left, arrow, result = op.attr("equation").replace(" ", "").partition("->")
    terms = left.split(",")
    if not arrow:
        letters = sorted(c for c in left if c.isalpha() and left.count(c) == 1)
        result = "..." * ("..." in left) + "".join(letters)

    if any("..." in term[1:] for term in terms):
        raise NotImplementedError("an ellipsis does not lead its term")
    for letter in result.replace("...", ""):
        sizes = {
            op.dims(x)[t.index(letter) - len(t)] for t, x in zip(terms, op.inputs, strict=True) if letter in t
        }
        if 1 in sizes and len(sizes) > 1:
            # ONNX infers the wrong output shape for this, on which later rules would rely.
            raise NotImplementedError(f"it broadcasts along the index {letter!r}")

    def operand(i: int) -> Value:
        letters = terms[i].replace("...", "")
        others = [result, *terms[:i], *terms[i + 1 :]]
        if len(set(letters)) < len(letters) or not set(letters) <= set("".join(others)):
            raise NotImplementedError(f"the term {terms[i]!r} takes a diagonal or sums an index of its own")
        # Whatever was broadcast, under the ellipsis or along an index, is summed afterwards.
        own = "..." * ("..." in left) + letters
        factors = [x for j, x in enumerate(op.inputs) if j != i]
        dx = op.g.op("Einsum", dy, *factors, equation=f"{','.join(others)}->{own}")
        dx = op.g.op("Expand", dx, dynamic.shape_of(op[i]))
        return unbroadcast(op, dx, op[i], [None if "..." in left else (None,) * len(letters)])

    return [operand(i) if op.needs(i) else None for i in range(len(terms))]
