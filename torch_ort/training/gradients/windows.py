"""The sliding window that convolutions and poolings share."""

import math
from dataclasses import dataclass
from typing import Any

from ...graph import Value
from .. import dynamic
from .rule import Op


@dataclass(frozen=True)
class Window:
    kernel: list[int]
    strides: list[int]
    dilations: list[int]
    pads: list[int]
    """Those before each spatial axis, then those after."""

    @classmethod
    def of(cls, op: Op) -> "Window":
        kernel = op.attr("kernel_shape") or list(op.dims(op[1])[2:])
        if not all(isinstance(size, int) for size in kernel):
            raise NotImplementedError("the size of its kernel is dynamic")
        ones = [1] * len(kernel)
        window = cls(
            kernel, op.attr("strides", ones), op.attr("dilations", ones), op.attr("pads", [0] * 2 * len(ones))
        )
        if op.attr("auto_pad", "").startswith("SAME"):
            return cls(kernel, window.strides, window.dilations, window._same_pads(op))
        return window

    def _same_pads(self, op: Op) -> list[int]:
        totals = []
        for size, extent, stride in zip(op.dims(op.x)[2:], self.extents, self.strides, strict=True):
            if stride > 1 and not isinstance(size, int):
                raise NotImplementedError("its padding depends on a dynamic size")
            covered = (size - 1) % stride + 1 if isinstance(size, int) else 1
            totals.append(max(extent - covered, 0))
        small, large = [total // 2 for total in totals], [total - total // 2 for total in totals]
        return small + large if op.attr("auto_pad") == "SAME_UPPER" else large + small

    @property
    def axes(self) -> list[int]:
        return list(range(2, 2 + len(self.kernel)))

    @property
    def size(self) -> int:
        return math.prod(self.kernel)

    @property
    def extents(self) -> list[int]:
        return [(size - 1) * dilation + 1 for size, dilation in zip(self.kernel, self.dilations, strict=True)]

    @property
    def attrs(self) -> dict[str, Any]:
        return {"strides": self.strides, "dilations": self.dilations, "pads": self.pads}

    def crop(self, value: Value, like: Value) -> Value:
        """The front corner of `value` that has the spatial sizes of `like`."""
        return dynamic.narrow(
            value, self.axes, value.g.ints([0] * len(self.axes)), dynamic.shape_of(like, self.axes)
        )

    def planes(self, x: Value) -> Value:
        """`x` with each channel as a batch element of its own."""
        return dynamic.reshape(x, -1, 1, dynamic.shape_of(x, self.axes))

    def spread(self, dy: Value, weight: Value, x: Value, group: int = 1) -> Value:
        """The transpose of convolving `x` with `weight`."""
        # Up to stride - 1 trailing elements of `x` lie under no window: make room for the most, then crop.
        spare = [stride - 1 for stride in self.strides]
        dx = dy.g.op("ConvTranspose", dy, weight, group=group, output_padding=spare, **self.attrs)
        return self.crop(dx, x) if any(spare) else dx
