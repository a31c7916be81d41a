"""The passes that serve every target: the graph that each leaves, and a near miss."""

import math

import pytest
import torch
import torch.nn.functional as F
from helpers import run_python
from watching import compiled, fresh_device, on_test_provider

import torch_ort
from torch_ort.compiler import pipeline
from torch_ort.graph.verify import BrokenGraph
from torch_ort.lower import Value, decompose

HALVES = [torch.float16, torch.bfloat16]


def image():
    return torch.randn(2, 4, 6, 6)


def heads():
    return torch.randn(2, 2, 5, 8)


def lstm_cell(x, weight):
    return torch.lstm_cell(x, (x, x), weight, weight)


def gradient(function):
    return lambda *args: torch.autograd.grad(function(*[x.requires_grad_() for x in args]).sum(), args)


@pytest.mark.parametrize(
    ("primitive", "function", "make"),
    [
        ("Sum", lambda x: x.sum(1), lambda: [image()]),
        ("Linear", F.linear, lambda: [torch.randn(3, 4), torch.randn(5, 4)]),
        ("LayerNorm", lambda x: F.layer_norm(x, [6]), lambda: [image()]),
        ("Attention", F.scaled_dot_product_attention, lambda: [heads(), heads(), heads()]),
        ("LstmCell", lstm_cell, lambda: [torch.randn(3, 4), torch.randn(16, 4)]),
        ("MaxPool", lambda x: F.max_pool2d(x, 2), lambda: [image()]),
        ("AveragePool", lambda x: F.avg_pool2d(x, 2), lambda: [image()]),
        ("ConvolutionWeightGradient", gradient(F.conv2d), lambda: [image(), torch.randn(3, 4, 3, 3)]),
    ],
)
def test_a_primitive_is_whole_until_a_target_leaves_it(primitive, function, make):
    def twice(*args):
        return [x * 2 for x in torch.utils._pytree.tree_leaves(function(*args))]

    passes = compiled(twice, *make(), device=on_test_provider(), atol=1e-4, rtol=1e-4)
    assert passes.before("expand").ops[primitive] == 1 and not passes.change("choose_kernels")
    assert passes.before("expand").primitives and not passes.after("expand").primitives


@pytest.mark.parametrize(("dtype", "is_taken"), [(torch.float32, True), (torch.float64, False)])
def test_the_cpu_target_takes_a_primitive_on_float32(dtype, is_taken):
    passes = compiled(lambda x: F.layer_norm(-x, [6]), image().to(dtype))
    assert passes.after("expand").ops["LayerNorm"] == is_taken
    assert passes.after("expand").ops["ReduceSum"] == (0 if is_taken else 2)


def test_the_target_is_offered_what_an_expansion_brings():
    def attend(q, k, v):
        return (q @ k.mT * 0.5).softmax(-1) @ v

    # The kernel takes no values that are narrower than the keys.
    change = compiled(attend, heads(), heads(), heads()[..., :4]).change("expand")
    assert (change["PlainAttention"], change["FusedMatMul"]) == (-1, 1)


@pytest.mark.parametrize("dtype", HALVES)
def test_halves_keep_their_dtype_until_they_are_widened(dtype):
    def layer(x, weight):
        y = F.layer_norm(F.linear(x, weight) + x, [8], weight[0], weight[1])
        return F.scaled_dot_product_attention(y, y, y).softmax(-1)

    args = heads().to(dtype), torch.randn(8, 8).to(dtype)
    passes = compiled(layer, *args, like_cpu=False, atol=0, rtol=0)
    before, after = passes.before("widen"), passes.after("widen")
    for op in ("Linear", "Add", "LayerNorm", "Attention", "Softmax"):
        assert (before.dtypes[op], after.dtypes[op]) == ({dtype}, {torch.float32})
    assert not before.ops["Cast"]


@pytest.mark.parametrize("dtype", HALVES)
def test_a_formula_of_several_nodes_still_rounds_once(dtype):
    passes = compiled(lambda a, b: torch.addcmul(a, a, b) * 0.3, *image().to(dtype), atol=0, rtol=0)
    assert passes.after("trace").dtypes["Mul"] == {torch.float32} and not passes.change("widen")


@pytest.mark.parametrize(("order", "left"), [((0, 2, 1, 3), 0), ((0, 1, 2, 3), 1)])
def test_transposes_that_undo_each_other_go(order, left):
    def attend(q, k):
        return ((q @ k.mT).softmax(-1) @ k).permute(order).contiguous().flatten(2).exp()

    passes = compiled(attend, heads(), heads())
    assert passes.after("attention").ops["Transpose"] > passes.after("simplify").ops["Transpose"] - left
    assert passes.after("simplify").ops["Transpose"] == left


def test_an_alias_goes_unless_it_is_an_output():
    passes = compiled(lambda x: (torch.dot(x, x), x.clone()), torch.randn(4))
    assert (passes.after("trace").ops["Identity"], passes.after("simplify").ops["Identity"]) == (2, 1)


@pytest.mark.parametrize(("dtype", "casts"), [(torch.int16, 3), (torch.int32, 0)])
def test_a_node_without_a_kernel_computes_in_a_wider_type(dtype, casts):
    passes = compiled(lambda a, b: -torch.maximum(a, b), *torch.randint(-9, 9, (2, 5), dtype=dtype))
    assert passes.change("legalize").get("Cast", 0) == casts


@pytest.mark.parametrize(("last", "fences"), [(torch.float64, 1), (torch.float32, 0)])
def test_a_chain_of_casts_is_fenced(last, fences):
    passes = compiled(lambda x: x.half().to(last) * 2, image(), device=on_test_provider(), atol=0, rtol=0)
    assert passes.change("fence_casts").get("Identity", 0) == fences


@pytest.mark.parametrize(("tap", "is_frozen"), [(0.5, True), (math.inf, False)])
def test_only_finite_filters_are_frozen(tap, is_frozen):
    weight = torch.randn(3, 4, 3, 3)
    weight[0, 0, 0, 0] = tap
    passes = compiled(lambda x, w: F.conv2d(-x, w), image(), weight, at="frozen", atol=1e-4, rtol=1e-4)
    assert bool(passes.after("freeze").constants) == is_frozen


@pytest.mark.parametrize(
    ("at", "change"), [("frozen", {"BatchNormalization": -1, "Expand": -2, "Mul": 1}), ("fused", {})]
)
def test_a_constant_batch_norm_is_folded(at, change):
    args = image(), torch.randn(3, 4, 3, 3), torch.randn(3), torch.rand(3) + 1
    passes = compiled(
        lambda x, w, *s: F.batch_norm(F.conv2d(x, w), *s),
        *args,
        at=at,
        device=on_test_provider(),
        atol=1e-4,
        rtol=1e-4,
    )
    assert passes.change("fold_batch_norms") == change


def test_a_pass_that_breaks_the_graph_is_named(monkeypatch):
    def mistype(graph):
        for node in graph.each("Add"):
            graph.replace_operand(node, node.operands[0], node.operands[0].cast(torch.float64))

    monkeypatch.setattr(pipeline, "REWRITES", [mistype])
    x = image().to(fresh_device())
    with pytest.raises(RuntimeError, match=f"{BrokenGraph.__name__}: after mistype: .* dtypes differ"):
        (x + x).cpu()


def test_a_pass_can_be_dumped():
    code = """
        import torch, torch_ort
        with torch_ort.testing.stage("fused"):
            y = torch.rms_norm(torch.ones(2, 3).to("ort"), [3], eps=0.5)
    """
    lines = run_python(code, env={"TORCH_ORT_DUMP": "Trace, rms_norm,widen,wdien"}).stderr.splitlines()
    assert [line for line in lines if line.startswith("#")] == ["# after trace", "# after rms_norm"]
    assert "has ['wdien'], but this target's passes are ['all', 'trace', 'freeze'," in lines[0]
    assert "= primitive.RmsNorm(x=v1, eps=0.5," in lines[lines.index("# after rms_norm") + 1]


@torch_ort.define_op("passes::row_sums(Tensor x) -> Tensor")
def row_sums(g, x: Value):
    twin = x.reduce("ReduceSum", [1])
    return g.kernel("Sum", [x], [twin], axes=[1], keepdims=0, squares=0)[0]


def test_a_lowering_can_name_a_kernel(device):
    x = torch.randn(3, 4)
    with torch_ort.capture() as graphs:
        y = row_sums(x.to(device))
    torch.testing.assert_close(y.cpu(), x.sum(1))
    nodes = graphs[-1].provider_nodes + graphs[-1].cpu_nodes
    assert ("Sum" if device.index == 0 else "ReduceSum") in nodes and nodes.total() == 1


@torch_ort.define_op("passes::defaults(Tensor x, Tensor weight) -> Tensor")
def with_default_attributes(g, x: Value, weight: Value):
    y = g.op("Conv", x, weight, shape=x.shape)
    return g.op("Transpose", y * y, shape=x.shape[::-1])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_a_lowering_may_leave_attributes_to_their_defaults(dtype):
    x, weight = torch.arange(6, dtype=dtype).view(2, 1, 3), torch.full((1, 1, 1), 2, dtype=dtype)
    y = with_default_attributes(x.to("ort"), weight.to("ort"))
    assert torch.equal(y.cpu(), (x * 2).square().permute(2, 1, 0))


def test_an_op_can_be_defined_by_its_decomposition(monkeypatch):
    library = torch.library.Library("passes", "FRAGMENT")
    library.define("triple(Tensor x) -> Tensor")
    op = torch.ops.passes.triple.default
    monkeypatch.setitem(torch._decomp.decomposition_table, op, lambda x: x * 3)
    decompose(op)
    with torch_ort.strict():
        assert op(torch.ones(2).to("ort")).tolist() == [3, 3]
