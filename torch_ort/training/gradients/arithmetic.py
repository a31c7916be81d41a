"""Gradients of elementwise arithmetic."""

import math

from ...graph import Value
from .. import dynamic
from .broadcasting import unbroadcast_inputs
from .rule import Gradients, Op, gradient, slopes

slopes(
    {
        "Neg": lambda op: -1,
        "Abs": lambda op: op.g.op("Sign", op.x),
        "Reciprocal": lambda op: -(op.y * op.y),
        "Sqrt": lambda op: 0.5 / op.y,
        "Exp": lambda op: op.y,
        "Log": lambda op: 1 / op.x,
        "Erf": lambda op: (-(op.x * op.x)).exp() * (2 / math.sqrt(math.pi)),
        "Sin": lambda op: op.g.op("Cos", op.x),
        "Cos": lambda op: -op.g.op("Sin", op.x),
        "Tan": lambda op: 1 + op.y * op.y,
        "Atan": lambda op: 1 / (1 + op.x * op.x),
        "Sinh": lambda op: op.g.op("Cosh", op.x),
        "Cosh": lambda op: op.g.op("Sinh", op.x),
    }
)


@gradient("Identity")
def identity(op: Op, dy: Value) -> Gradients:
    return [dy]


@gradient("Cast", "CastLike")
def cast(op: Op, dy: Value) -> Gradients:
    return [dy.cast(op.x.dtype)]


@gradient("Add", "Sum")
def add(op: Op, dy: Value) -> Gradients:
    return unbroadcast_inputs(op, [dy] * len(op.inputs))


@gradient("Mean")
def mean(op: Op, dy: Value) -> Gradients:
    return add(op, dy / len(op.inputs))


@gradient("Sub")
def sub(op: Op, dy: Value) -> Gradients:
    return unbroadcast_inputs(op, [dy, -dy])


@gradient("Mul")
def mul(op: Op, dy: Value) -> Gradients:
    return unbroadcast_inputs(op, [dy * op[1], dy * op[0]])


@gradient("Div")
def div(op: Op, dy: Value) -> Gradients:
    scaled = dy / op[1]
    return unbroadcast_inputs(op, [scaled, -(scaled * op.y)])


@gradient("Pow")
def power(op: Op, dy: Value) -> Gradients:
    g, base, exponent = op.g, op[0], op[1].cast(op[0].dtype)
    # As in PyTorch, x^0 has slope 0 at x = 0, and so has 0^e along e.
    lowered = g.where(exponent.eq(0), 1, exponent - 1)
    logarithm = g.where(base.eq(0), 1, base).log()
    return unbroadcast_inputs(
        op, [dy * (exponent * base**lowered), (dy * op.y * logarithm).cast(op[1].dtype)]
    )


@gradient("Max", "Min")
def extremum(op: Op, dy: Value) -> Gradients:
    """Equal operands share the gradient."""
    chosen = [x.eq(op.y).cast(dy.dtype) for x in op.inputs]
    share = dy / sum(chosen[1:], chosen[0])
    return unbroadcast_inputs(op, [share * mask for mask in chosen])


@gradient("Where")
def where(op: Op, dy: Value) -> Gradients:
    return unbroadcast_inputs(op, [None, op.g.where(op[0], dy, 0), op.g.where(op[0], 0, dy)])


@gradient("Clip")
def clip(op: Op, dy: Value) -> Gradients:
    def bound(position: int) -> Value | None:
        if not op.needs(position):
            return None
        decides = op.y.eq(op[position]) & op.y.ne(op.x)
        return dynamic.reshape_like(dynamic.total(dy * decides.cast(dy.dtype)), op[position])

    return [dy * op.y.eq(op.x).cast(dy.dtype), bound(1), bound(2)]
