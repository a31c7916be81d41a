"""A long flush runs as pieces that recur, which are built once they are worth it."""

import random

import pytest
import torch
from torch import nn

import torch_ort


def warm_up(step, runs=12):
    """The graphs of the last run, and how many sessions all of them built."""
    torch_ort.clear_training_ep_instances()
    torch_ort.set_device(0, "CPUExecutionProvider")
    before = torch_ort.stats().sessions_created
    for _ in range(runs):
        with torch_ort.capture(whole=False) as graphs:
            step()
    return graphs, torch_ort.stats().sessions_created - before


def layers(depth):
    block = [(nn.Linear(8, 8), nn.LayerNorm(8), nn.GELU()) for _ in range(depth)]
    return nn.Sequential(*sum(block, ())).to("ort")


def test_equal_layers_are_built_once():
    def built(depth):
        model = layers(depth)
        optimizer = torch.optim.Adam(model.parameters())

        def step():
            optimizer.zero_grad()
            model(torch.randn(4, 8).to("ort")).square().mean().backward()
            optimizer.step()

        graphs, _ = warm_up(step)
        assert min(len(graph.ops) for graph in graphs[:-1] if graph.reason != "optimizer step") > 1
        lowerings = torch_ort.stats().lowerings
        warm_up(step)
        return torch_ort.stats().lowerings - lowerings

    # A step of 200 layers still fits the queue. Each time that it fills, the pieces at its end are new.
    assert built(200) < 2 * built(20)


def test_one_more_op_builds_one_more_piece():
    model, x = layers(100), torch.randn(4, 8).to("ort")
    with torch.no_grad():
        warm_up(lambda: (model(x).cpu(), x.neg().cpu()))
        with torch_ort.capture(whole=False) as graphs:
            for _ in range(3):
                model(x).neg().cpu()
    assert 0 < sum(len(graph.ops) for graph in graphs if graph.built) <= 96


def test_a_loop_of_any_length_reuses_its_body():
    cell, x = nn.GRUCell(4, 4).to("ort").requires_grad_(False), torch.randn(2, 4).to("ort")

    def run(length):
        state = x
        for _ in range(length):
            state = cell(x, state).tanh()
        state.cpu()

    warm_up(lambda: run(200))
    with torch_ort.capture(whole=False) as graphs:
        run(2001)
    assert not any(graph.built for graph in graphs)
    assert sum(len(graph.ops) == 1 for graph in graphs) <= 96


def test_sequences_that_hardly_recur_do_not_build_without_end():
    x, rng = torch.randn(4).to("ort"), random.Random(0)

    def step():
        ops = rng.choices([torch.neg, torch.tanh, torch.relu], k=20)
        for _ in range(2):
            y = x
            for op in ops:
                y = op(y)
            y.cpu()

    _, sessions = warm_up(step, runs=400)
    assert sessions < 60


def test_rare_variants_in_a_loop_that_is_built_are_left_alone():
    model, x, rng = layers(300), torch.randn(4, 8).to("ort"), random.Random(0)
    endings = [torch.neg, torch.tanh, torch.relu]

    @torch.no_grad()
    def step():
        model(x).cpu()
        y = x
        for op in rng.choices(endings, k=3):
            y = op(y)
        y.cpu()

    _, early = warm_up(step, runs=15)
    before = torch_ort.stats().sessions_created
    for _ in range(60):
        step()
    assert early and torch_ort.stats().sessions_created == before


def test_a_loop_is_fused_even_when_the_allowance_is_spent():
    test_sequences_that_hardly_recur_do_not_build_without_end()
    x = torch.randn(4).to("ort")
    graphs, _ = warm_up(lambda: x.cos().sin().exp().cpu())
    assert [len(graph.ops) for graph in graphs] == [3]


@pytest.mark.parametrize("foreach", [False, True])
def test_each_parameter_is_updated_by_one_kernel(foreach):
    parameters = [torch.randn(5).to("ort").requires_grad_() for _ in range(80)]
    for parameter in parameters:
        parameter.grad = torch.randn(5).to("ort")
    graphs, _ = warm_up(torch.optim.AdamW(parameters, foreach=foreach).step)
    assert len(graphs) > 1
    assert sum(graph.provider_nodes.total() for graph in graphs) == len(parameters)


_STEPS = [
    lambda a, b: a + b,
    lambda a, b: a.sub_(b),
    lambda a, b: a.clamp_(-9, 9),
    lambda a, b: a.t(),
    lambda a, b: a.clone(),
    lambda a, b: a[1:3].copy_(b[:2].clone()).sum(0).expand(4, 4).clamp(-9, 9),
    lambda a, b: torch.maximum(a, -b),
    lambda a, b: (a[0].zero_(), b)[1],
    lambda a, b: a.sign() @ b.sign(),
    lambda a, b: a[b[0].sign().nan_to_num().long()],
]


@pytest.mark.parametrize("seed", range(12))
def test_long_random_programs_keep_their_values(seed):
    """Values stay whole numbers. Odd seeds have no product and no index, so their ops may be regrouped."""
    rng, count = random.Random(seed), 24
    steps = _STEPS[:-2] if seed % 2 else _STEPS
    program = [
        (rng.choice(steps), rng.randrange(count), rng.randrange(3), rng.random() < 0.5) for _ in range(250)
    ]

    def run(values):
        for step, i, apart, is_kept in program:
            j = (i + 8 * apart) % count
            result = step(values[i], values[j].clone() if step is _STEPS[1] else values[j])
            if is_kept:
                values[j] = result
        return [value.cpu() for value in values]

    for _ in range(4):
        start = [torch.randint(-3, 4, (4, 4)).float() for _ in range(count)]
        torch_ort._C.renew_allowance()
        with torch_ort.capture(whole=False) as graphs:
            actual = run([x.to("ort") for x in start])
        torch.testing.assert_close(actual, run(start), rtol=0, atol=0, equal_nan=True)
    assert len(graphs) > 1 and all(len(graph.ops) > 1 for graph in graphs[:-1])


def test_a_failure_in_one_piece_spares_what_does_not_depend_on_it():
    def step(index):
        x, other = torch.zeros(4, device="ort"), torch.zeros(4, device="ort")
        for turn in range(200):
            x, other = x + 1, other + 2
            if turn == 100:
                x = x[torch.tensor([0, 1, 2, index]).to("ort")]
        return x, other

    warm_up(lambda: [x.cpu() for x in step(3)], runs=4)
    x, other = step(4)
    with pytest.raises(IndexError, match="index 4 is out of bounds"):
        x.cpu()
    assert other.tolist() == [400] * 4
