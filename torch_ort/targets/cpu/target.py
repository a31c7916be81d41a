"""The CPU provider's target."""

from collections.abc import Sequence

from ...graph import Primitive, Value
from ...passes.batch_norms import fold_batch_norms
from ...passes.draft import Draft, Pass
from ...passes.fences import fence_casts
from ..generic import FOLDING, Target
from . import kernels
from .blocked_layout import fence_convolutions, hide_derived_filters, keep_channels_first, split_by_filters
from .convolutions import choose_depthwise
from .elementwise import group_elementwise, group_in_model
from .matrix_products import read_transposed_in_place
from .updates import split_updates
from .winograd import choose_winograd


class Cpu(Target):
    providers = ("CPUExecutionProvider",)
    ignores_options = True
    optimizers = (
        *FOLDING,
        # Applies Relu or Clip to each finished sum, and keeps NaN. Other activations are fenced off.
        "ConvActivationFusion",
        # The blocked layout only reorders sums, given finite filters and the fences of blocked_layout.py.
        "NchwcTransformer",
    )
    kernel_domain = kernels.DOMAIN
    may_need_fixed_sizes = False
    is_thread_safe = True
    model_passes = (group_in_model, read_transposed_in_place)

    def take(self, graph: Draft, primitive: Primitive) -> Value | Sequence[Value] | None:
        return kernels.take(graph, primitive)

    def passes(self) -> list[Pass]:
        return [
            keep_channels_first,
            choose_winograd,
            hide_derived_filters,
            fold_batch_norms,
            choose_depthwise,
            group_elementwise,
            fence_convolutions,
            fence_casts,
            split_updates,
            split_by_filters,
        ]
