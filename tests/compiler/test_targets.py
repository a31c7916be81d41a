"""Which target a provider gets, and the graph that each of a target's own passes leaves."""

import shutil
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from helpers import run_python
from watching import compiled, fresh_device, on_test_provider, watched

import torch_ort
from torch_ort import _C, targets
from torch_ort.graph import hint
from torch_ort.lower import Graph
from torch_ort.passes.draft import Draft, Sizes
from torch_ort.targets.generic import fix_sizes
from torch_ort.testing import stage

CLOSE = {"atol": 1e-4, "rtol": 1e-4}


def filters(*shape):
    return torch.randn(shape) / 8


def test_an_unknown_provider_gets_the_generic_target():
    assert type(targets.target_of(_C.provider_of(on_test_provider().index))) is targets.Target
    assert type(targets.target_of(_C.cpu_provider())).__name__ == "Cpu"
    assert targets.default_options("TestExecutionProvider") == {}
    assert targets.default_options("CUDAExecutionProvider") == {"use_tf32": "0"}


def test_a_file_adds_a_target_or_a_fusion(tmp_path):
    package = shutil.copytree(Path(torch_ort.__file__).parent, tmp_path / "torch_ort")
    (package / "targets" / "mine.py").write_text(
        "from .generic import Target\n"
        "class Mine(Target):\n"
        "    providers = ('TestExecutionProvider',)\n"
        "    def take(self, graph, p):\n"
        "        return p.x.reduce('ReduceL1', p.axes) if type(p).__name__ == 'Sum' else None\n"
    )
    (package / "patterns" / "mine.py").write_text(
        "from .rewriting import rewrite\n"
        "@rewrite(lambda x: -(-x))\n"
        "def twice_negated(graph, y, x):\n"
        "    return x\n"
    )
    code = """
        import sys; sys.path.insert(0, sys.argv[1])
        import torch, torch_ort
        torch_ort.register_provider_library("Renamed", torch_ort.testing.provider_library_path())
        torch_ort.set_device(1, "Renamed", {"quiet": 1})
        x = torch.ones(2, 3).to("ort:1")
        with torch_ort.capture() as graphs, torch_ort.testing.stage("fused"):
            y = (-(-x)).sum(1)
        print(*(graphs[0].provider_nodes + graphs[0].cpu_nodes), y.tolist())
    """
    assert run_python(code, tmp_path).stdout.strip() == "ReduceL1 [3.0, 3.0]"


@pytest.mark.parametrize(("dtype", "on_cpu"), [(torch.uint16, [False, True, False]), (torch.bool, [False])])
def test_a_dtype_that_is_not_trusted_stays_off_the_provider(dtype, on_cpu):
    passes = compiled(lambda x: x.exp().to(dtype).float() * 2, torch.randn(5), device=on_test_provider())
    assert [flag for _, flag in passes.after("split_by_dtype").parts] == on_cpu


@pytest.mark.parametrize(("everywhere", "fixed"), [(False, [False, True, False]), (True, [True] * 3)])
def test_only_the_sizes_of_filters_are_fixed_until_a_provider_refuses(everywhere, fixed):
    g = Graph()
    batch, channels, length = sizes = [g.symbols.input(i, n) for i, n in enumerate((2, 3, 9))]
    x, weight = g.value(torch.float32, sizes), g.value(torch.float32, [4, channels, 1])
    graph = Draft(g, [g.op("Conv", x, weight, shape=[batch, 4, length])])
    graph.sizes = Sizes.FIXED if everywhere else Sizes.SYMBOLIC
    fix_sizes(graph)
    assert [isinstance(n, int) for n in x.shape] == fixed and list(map(hint, x.shape)) == [2, 3, 9]


@pytest.mark.parametrize(("rows", "groups"), [(4, 1), (1, 2)])
def test_elementwise_nodes_of_one_extent_are_grouped(rows, groups):
    passes = compiled(lambda a, b: (a.exp() + 1) * b + b, torch.randn(rows, 3), torch.randn(4, 3))
    assert passes.after("group_elementwise").ops == {"Elementwise": groups}


def test_a_network_stays_channels_first():
    x = torch.randn(2, 16, 5, 5).contiguous(memory_format=torch.channels_last)
    passes = compiled(lambda x, w: F.conv2d(F.conv2d(x, w).relu(), w), x, filters(16, 16, 1, 1), **CLOSE)
    assert passes.change("keep_channels_first")["Transpose"] == -2


@pytest.mark.parametrize(("groups", "kernel"), [(4, "DepthwiseConv"), (2, "PlainConv")])
@pytest.mark.parametrize("at", ["fused", "frozen"])
def test_every_convolution_is_ours(at, groups, kernel):
    args = torch.randn(2, 4, 5, 5), filters(4, 4 // groups, 3, 3)
    passes = compiled(lambda x, w: F.conv2d(-x, w, groups=groups), *args, at=at, **CLOSE)
    assert passes.change("choose_filtering") == {"Conv": -1, kernel: 1}


@pytest.mark.parametrize(
    ("update", "in_place"), [(lambda p, g: p.sub_(g), 1), (lambda p, g: p.sub_(g).sum(), 0)]
)
def test_an_update_that_nothing_reads_is_in_place(update, in_place):
    passes = compiled(lambda p, x: update(p, p @ x), *torch.randn(2, 3, 3))
    assert (len(passes[-1].parts), passes.after("split_updates").in_place) == (1 + in_place, in_place)


@pytest.fixture
def high_precision():
    torch.set_float32_matmul_precision("high")
    yield
    torch.set_float32_matmul_precision("highest")


def test_winograd_serves_only_the_sizes_that_it_pays_for(high_precision):
    device = fresh_device()
    weight, used = filters(64, 64, 3, 3).to(device), []
    for size in [32] * 5 + [40, 3, 32]:
        x = torch.randn(1, 64, size, size).to(device)
        with torch_ort.capture() as graphs:
            y = F.conv2d(x, weight, padding=1).relu()
        used.append(graphs[-1].provider_nodes["WinogradConv"])
        expected = F.conv2d(x.cpu(), weight.cpu(), padding=1).relu()
        torch.testing.assert_close(y.cpu(), expected, atol=1e-3, rtol=1e-3)
    assert used[-4:] == [1, 1, 0, 1]


@pytest.mark.parametrize("addend", [None, (), (1,), (70,), (1, 70), ("rows", 1), ("rows", 70)])
def test_one_graph_multiplies_every_batch_in_the_faster_way(addend):
    device, weight = fresh_device(), torch.randn(70, 9)
    weight[3, 3], weight[4] = torch.inf, 0
    with watched() as passes:
        for rows in (8, 17, 18, 7, 4096):
            x, c = torch.randn(rows, 9), torch.randn([rows if n == "rows" else n for n in addend or ()])

            def product(x, weight, c):
                return (x @ weight.T if addend is None else torch.addmm(c, x, weight.T)).tanh()

            with stage("fused"):
                y = product(x.to(device), weight.to(device), c.to(device))
            torch.testing.assert_close(y.cpu(), product(x, weight, c), equal_nan=True)
            assert bool(passes) == (rows == 8) and not any(
                snapshot.ops["Transpose"] for snapshot in passes[-1:]
            )
            passes.clear()


@pytest.mark.parametrize(("return_indices", "outputs"), [(False, 1), (True, 2)])
def test_unused_indices_are_not_computed(return_indices, outputs, monkeypatch):
    from torch_ort.graph import proto

    counts, build = [], proto.node_proto
    monkeypatch.setattr(proto, "node_proto", lambda node: counts.append(len(node.outputs)) or build(node))
    x = torch.randn(1, 1, 4, 4).to(fresh_device())
    with stage("fused"):
        y = F.max_pool2d(-x, 2, return_indices=return_indices)
    assert max(counts) == outputs and y is not None
