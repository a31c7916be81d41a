"""Weights that are stored as small integers."""

from ..graph import Builder, Primitive, Type, Value


class Dequantize(Primitive):
    """`(codes - zeros) * scales`. A row of int8 `codes` has equal groups, each with a scale and a zero."""

    codes: Value
    scales: Value
    zeros: Value | None
    has_four_bits: bool
    """Whether the codes are said to lie between -8 and 7. Nothing may rely on it unchecked."""

    def results(self) -> list[Type]:
        return [(self.scales.dtype, self.codes.shape)]

    def expand(self, g: Builder) -> Value:
        (rows, groups), dtype = self.scales.shape, self.scales.dtype
        weights = self.codes.reshape([rows, groups, self.codes.shape[1] // groups]).cast(dtype)
        if self.zeros is not None:
            weights = weights - self.zeros.cast(dtype).unsqueeze(2)
        return (weights * self.scales.unsqueeze(2)).reshape(self.codes.shape)
