"""The CPU provider's target."""

from collections.abc import Sequence

from ...graph import Primitive, Value
from ...passes.draft import Draft, Pass
from ...passes.fences import fence_casts
from ..generic import Target
from . import kernels
from .caches import read_caches_in_place
from .casts import absorb_casts
from .elementwise import group_elementwise, group_in_model
from .filtering import choose_filtering, keep_channels_first
from .finishing import finish_products
from .matrix_products import read_transposed_in_place
from .reshapes import absorb_reshapes
from .slices import read_by_strides
from .updates import split_updates
from .winograd import choose_winograd


class Cpu(Target):
    providers = ("CPUExecutionProvider",)
    ignores_options = True
    # Our kernels read weights in place, where ORT's need a second, packed form of each.
    gains_by_constants = False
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
            choose_filtering,
            read_caches_in_place,
            finish_products,
            absorb_casts,
            group_elementwise,
            read_by_strides,
            absorb_reshapes,
            fence_casts,
            split_updates,
        ]
