"""The filters that interpolation weighs neighbours by, as functions of their distance."""

import math

from ..graph import Value


def triangle(distance: Value) -> Value:
    return distance.g.op("Max", 1 - distance, 0)


def cubic_near(x: Value, a: float = -0.75) -> Value:
    """Keys' cubic up to a distance of 1."""
    return ((a + 2) * x - (a + 3)) * x * x + 1


def cubic_far(x: Value, a: float = -0.75) -> Value:
    """Keys' cubic at distances from 1 to 2."""
    return ((a * x - 5 * a) * x + 8 * a) * x - 4 * a


def cubic(distance: Value) -> Value:
    """The cubic that antialiasing uses, which is Pillow's."""
    where = distance.g.where
    return where(distance < 1, cubic_near(distance, -0.5), where(distance < 2, cubic_far(distance, -0.5), 0))


def cubic_weights(t: Value) -> list[Value]:
    """The weights of four neighbours, for a point at `t` between the second and the third."""
    return [cubic_far(t + 1), cubic_near(t), cubic_near(1 - t), cubic_far((1 - t) + 1)]


def cubic_slopes(t: Value, a: float = -0.75) -> list[Value]:
    """The derivatives of `cubic_weights`."""

    def near(x: Value) -> Value:
        return (3 * (a + 2) * x - 2 * (a + 3)) * x

    def far(x: Value) -> Value:
        return (3 * a * x - 10 * a) * x + 8 * a

    return [far(t + 1), near(t), -near(1 - t), -far(2 - t)]


def lanczos(distance: Value) -> Value:
    g, angle = distance.g, distance * math.pi
    lobes = g.op("Sin", angle) / angle * (g.op("Sin", angle / 3) / (angle / 3))
    return g.where(distance.eq(0), 1, g.where(distance < 3, lobes, 0))
