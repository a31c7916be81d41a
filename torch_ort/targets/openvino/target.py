"""How OpenVINO is configured, what it is given, and the passes that prepare a graph for it."""

import json
import math
from collections.abc import Container, Mapping, Sequence

import torch

from ... import _C
from ...graph import Node, Primitive, Value
from ...passes.draft import Draft, Pass
from ...passes.finite import prove_finite
from ...passes.nans import keeping_nan
from ...passes.numbers import share_scalars
from ...passes.sizes import fix_scalars
from ...primitives.attention import Attention
from ...primitives.extremes import Extreme
from ...primitives.indices import CheckedIndex
from ...primitives.norms import LayerNorm
from ...primitives.pooling import MaxPool, MaxPoolGradient
from ...primitives.random import Chance, Uniform
from ...primitives.sums import Sum, any_of
from .. import model_cache, whole_ops
from ..generic import Target
from . import repairs

_LOSE_NAN = ("Relu", "Clip", "Max", "Min", "Exp", "Softmax", "LogSoftmax")
_TAKE_NAN_WRONGLY = ("Greater", "GreaterOrEqual", "Cast")


def _configured(**settings: str) -> Mapping[str, str]:
    """Unless told so, its plugin computes float32 in 16 bits on hardware that can."""
    exact = settings | {"INFERENCE_PRECISION_HINT": "f32"}
    return {"load_config": json.dumps({"CPU": exact, "GPU": exact, "NPU": settings})}


class OpenVino(Target):
    providers = ("OpenVINO",)
    options = _configured()
    gains_by_fixed_sizes = True
    may_use_openmp = False
    may_fail_to_compile = True
    left_to_our_kernels = (CheckedIndex, Chance, Uniform, MaxPool, MaxPoolGradient)

    def __init__(self, provider: _C.Provider) -> None:
        super().__init__(provider)
        self._is_plugin = bool(_C.plugin_of(provider.name)[0])

    def options_for(self, graph: Draft, nodes: Sequence[Node]) -> Mapping[str, str]:
        constant_bytes = sum(int(v.numel) * v.dtype.itemsize for v in graph.constants.inputs)
        # The built-in provider files a model under a name that does not depend on its weights.
        may_cache = constant_bytes <= (model_cache.MOST_BYTES // 2 if self._is_plugin else 0)
        folder = model_cache.folder_for("openvino") if may_cache else None
        return _configured(CACHE_DIR=str(folder)) if folder else {}

    def needs_fixed_sizes(self, provider: _C.Provider) -> bool:
        return False

    def take(self, graph: Draft, primitive: Primitive) -> Value | Sequence[Value] | None:
        if primitive.operands[0].dtype == torch.float32:
            if isinstance(primitive, Sum):
                return primitive.in_stages()
            if isinstance(primitive, LayerNorm) and whole_ops.only_first_is_used(graph, primitive):
                return whole_ops.layer_norm(graph, primitive)
            if isinstance(primitive, MaxPool) and whole_ops.only_first_is_used(graph, primitive):
                return None
            if isinstance(primitive, Extreme) and primitive.needs_nan:
                return _extreme_or_infinity(graph, primitive)
            if isinstance(primitive, Attention):
                return whole_ops.attention_by_softmax(graph, primitive)
        return super().take(graph, primitive)

    def objection(self, graph: Draft, node: Node, on_provider: Container[Node | None]) -> str:
        if node.op == "Pad" and not all(filler.is_constant for filler in node.operands[2:3]):
            return "it pads only with constants"
        # It computes int32 as float32, which the flags of checks survive.
        is_flag = node.op == "Cast" and node.operands[0].dtype == torch.bool
        if node.outputs[0].dtype == torch.int32 and (is_flag or node.op in ("Reshape", "Concat")):
            return ""
        return super().objection(graph, node, on_provider)

    def first_passes(self) -> list[Pass]:
        return [prove_finite]

    def passes(self) -> list[Pass]:
        guards = [keeping_nan(*_LOSE_NAN, *_TAKE_NAN_WRONGLY), repairs.find_nan_by_equality]
        for_built_in = [repairs.lift_scalars, repairs.reduce_without_ones, repairs.hide_constant_keys]
        rewrites = [
            repairs.fix_fillers,
            *([] if self._is_plugin else for_built_in),
            repairs.squeeze_to_scalars,
        ]
        return [fix_scalars, share_scalars, *guards, *rewrites, *super().passes()]


def _extreme_or_infinity(graph: Draft, p: Extreme) -> Value:
    """Its reductions start from the last finite number."""
    start = -math.inf if p.largest else math.inf
    return graph.g.where(any_of(p.x.ne(start), p.axes, keepdim=True), p.expand(graph.g), start)
