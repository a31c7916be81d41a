"""`torch.compile(backend="ort")` plays a call from a tape, and gives what the eager code gives."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils._pytree import tree_map_only
from torch.utils.checkpoint import checkpoint

import torch_ort
from torch_ort.dynamo.tapes import Taped

CALLS = 6
# A tape of few ops joins the queue op by op, and a long one as a whole.
lengths = pytest.mark.parametrize("depth", [1, 60])


@pytest.fixture(autouse=True)
def plays(monkeypatch):
    """A list that gains an entry whenever a tape is played."""
    torch.compiler.reset()
    played, play = [], Taped.__call__
    monkeypatch.setattr(Taped, "__call__", lambda self, inputs: played.append(self) or play(self, inputs))
    return played


def compiled(function, **options):
    return torch.compile(function, backend="ort", **options)


def mix(x, depth):
    for _ in range(depth):
        x = (x + x.roll(1, -1)).sin()
    return x


def on_host(values):
    return tree_map_only(torch.Tensor, lambda x: x.detach().to("cpu", copy=True), values)


def assert_same_as_cpu(program, device="ort"):
    """`program(prepare, where)` yields values. It passes what it wants compiled through `prepare`."""

    def run(prepare, where):
        torch.manual_seed(0)
        return [on_host(values) for values in program(prepare, where)]

    with torch_ort.strict():
        actual = run(compiled, device)
    torch.testing.assert_close(actual, run(lambda f: f, "cpu"), rtol=1e-3, atol=1e-4, equal_nan=True)


@lengths
def test_a_warm_call_is_one_run(depth, device, plays):
    function = compiled(lambda x: mix(x, depth), fullgraph=True)
    for _ in range(CALLS):
        x = torch.randn(3, 5)
        torch_ort.reset_stats()
        plays.clear()
        torch.testing.assert_close(function(x.to(device)).cpu(), mix(x, depth), rtol=1e-3, atol=1e-4)
    assert (len(plays), torch_ort.stats().runs, torch_ort.stats().ops["aten::sin"]) == (1, 1, depth)


@lengths
def test_new_sizes_build_nothing(depth):
    function = compiled(lambda x: mix(x, depth).view(x.shape[0] * 2, -1), dynamic=True)

    def call(rows):
        x = torch.randn(rows, 8)
        expected = mix(x, depth).view(rows * 2, -1)
        torch.testing.assert_close(function(x.to("ort")).cpu(), expected, rtol=1e-3, atol=1e-4)

    for rows in [*range(2, 14), 3, 3, 3]:
        call(rows)
    torch_ort.reset_stats()
    for rows in [20, 21, 21, 21, 21, 3]:
        call(rows)
    assert torch_ort.stats().sessions_created == 0


@lengths
def test_inputs_are_written_in_place(depth, device, plays):
    def update(table, count, x):
        table.index_copy_(0, count, mix(x, depth))
        count += 1
        return table.sum(0), table, table[1:]

    def program(prepare, where):
        function = prepare(update)
        table, count = torch.zeros(CALLS, 4).to(where), torch.tensor([0]).to(where)
        view = table.t()
        for _ in range(CALLS):
            version = table._version
            total, same, part = function(table, count, torch.randn(1, 4).to(where))
            part += 1
            yield total, view, count, same is table, part._base is table, table._version > version + 1

    assert_same_as_cpu(program, device)
    assert plays


@lengths
def test_a_tape_holds_only_for_the_same_layouts_and_aliases(depth):
    def update(a, b):
        a.add_(1)
        return mix(a * b, depth)

    def program(prepare, where):
        function = prepare(update)
        for pick in [(0, 1)] * 4 + [(0, 0)] * 4 + [(2, 1), (1, 2), (0, 1)]:
            for base in [torch.randn(3, 4).to(where)], torch.randn(2, 3, 4).to(where).clone():
                yield function(base[0][pick[0]], base[-1][pick[1]]), base[0]

    assert_same_as_cpu(program)


@lengths
def test_numbers_that_change_are_not_replayed(depth):
    def program(prepare, where):
        function = prepare(lambda x, n, rate, host: mix(x[:n] * rate + host, depth))
        for n, rate, host in [(2, 0.5, 1.0)] * 4 + [(3, 0.5, 1.0), (2, 0.25, 1.0), (2, 0.5, 2.0)] * 4:
            yield function(torch.randn(4, 4).to(where), n, rate, torch.tensor(host))

    assert_same_as_cpu(program)


@lengths
def test_results_of_earlier_calls_stay(depth):
    def program(prepare, where):
        function = prepare(lambda x: (mix(x, depth), torch.tensor([1.0, 2.0], device=where)))
        results = [function(torch.randn(4).to(where)) for _ in range(CALLS)]
        for i, (_, constant) in enumerate(results):
            constant += i
        yield results, function(torch.ones(4).to(where))

    assert_same_as_cpu(program)


@lengths
def test_random_numbers_are_those_of_eager_code(depth, plays):
    def noisy(x):
        return F.dropout(mix(x, depth)) + torch.rand_like(x)

    def draws(function):
        torch.manual_seed(1)
        return [function(torch.ones(64, device="ort")).cpu() for _ in range(CALLS)]

    torch.testing.assert_close(draws(compiled(noisy)), draws(noisy))
    assert plays


def test_random_numbers_from_the_host_are_drawn_each_time():
    def program(prepare, where):
        function = prepare(lambda x: x + torch.randn(4).to(where))
        yield from (function(torch.ones(4).to(where)) for _ in range(CALLS))

    assert_same_as_cpu(program)


def test_shapes_that_depend_on_data_are_found_each_time():
    def program(prepare, where):
        function = prepare(lambda x: x[x > 0] * int(x.argmax()))
        yield from (function(torch.randn(9).to(where)) for _ in range(CALLS))

    with torch._dynamo.config.patch(capture_scalar_outputs=True, capture_dynamic_output_shape_ops=True):
        assert_same_as_cpu(program)


def test_a_custom_op_in_python_runs_each_time():
    calls = []

    @torch.library.custom_op("compile_tests::count", mutates_args=())
    def count(x: torch.Tensor) -> torch.Tensor:
        calls.append(None)
        return x + len(calls)

    count.register_fake(torch.empty_like)
    function = compiled(lambda x: count(x) * 2)
    results = [function(torch.zeros((), device="ort")).item() for _ in range(CALLS)]
    assert results == [2 * (i + 1) for i in range(CALLS)]


@lengths
def test_a_bad_index_is_raised_and_spares_what_does_not_depend_on_it(depth, plays):
    def look_up(table, index, total):
        total += mix(table[index], depth)
        return table * 2

    function = compiled(look_up)
    table, total = torch.randn(5, 4).to("ort"), torch.zeros(1, 4, device="ort")
    for _ in range(CALLS):
        function(table, torch.tensor([1]).to("ort"), total).cpu()
    before, count = total.cpu(), len(plays)
    with pytest.raises(IndexError, match="7"):
        doubled = function(table, torch.tensor([7]).to("ort"), total)
        torch.ort.synchronize()
    assert len(plays) == count + 1
    torch.testing.assert_close((total.cpu(), doubled.cpu()), (before, table.cpu() * 2))


def network(depth):
    blocks = [(nn.Linear(6, 6), nn.BatchNorm1d(6), nn.Tanh()) for _ in range(min(depth, 2))]
    return nn.Sequential(*sum(blocks, ()), *(nn.Softsign() for _ in range(depth)), nn.Linear(6, 2))


@lengths
@pytest.mark.parametrize("manner", ["plain", "two forward passes", "two backward passes", "checkpoint"])
def test_training(depth, manner, device, plays):
    def program(prepare, where):
        model = network(depth).to(where)
        function, optimizer = prepare(model), torch.optim.SGD(model.parameters(), 0.05)
        for _ in range(CALLS):
            optimizer.zero_grad()
            x = torch.randn(16, 6).to(where).requires_grad_()
            y = checkpoint(function, x, use_reentrant=False) if manner == "checkpoint" else function(x)
            if manner == "two forward passes":
                y = y * function(x.flip(1))
            if manner == "two backward passes":
                y[:, 0].mean().backward(retain_graph=True)
            y.square().mean().backward()
            optimizer.step()
            yield y, x.grad, model.state_dict()

    assert_same_as_cpu(program, device)
    assert bool(plays) == (manner != "checkpoint")


def test_both_passes_of_a_warm_step_are_played(plays):
    model = network(60).to("ort")
    function = compiled(model)
    for _ in range(CALLS):
        plays.clear()
        model.zero_grad()
        with torch_ort.capture(whole=False) as graphs:
            function(torch.randn(16, 6).to("ort")).sum().backward()
    assert len(plays) == 2
    assert sorted(len(graph.ops) > 96 for graph in graphs)[-3:] == [False, True, True]


@lengths
def test_gradients_of_gradients(depth):
    def program(prepare, where):
        weight = torch.randn(4, 4).to(where).requires_grad_()
        function = prepare(lambda x: (x @ weight).tanh() * mix(x, min(depth, 3)))
        for _ in range(CALLS):
            x = torch.randn(3, 4).to(where).requires_grad_()
            (slope,) = torch.autograd.grad(function(x).square().sum(), x, create_graph=True)
            yield torch.autograd.grad(slope.square().sum(), [x, weight])

    assert_same_as_cpu(program)


def test_an_output_that_is_not_used_gives_no_gradient():
    def program(prepare, where):
        a, b, c = (torch.randn(4).to(where).requires_grad_() for _ in range(3))
        function = prepare(lambda: ((shared := a.exp()) * b, shared * c, a.argmax()))
        for i in range(2 * CALLS):
            yield torch.autograd.grad(function()[i % 2].sum(), [a, b, c], allow_unused=True)

    assert_same_as_cpu(program)


@pytest.mark.parametrize("is_separable", [True, False])
def test_an_output_under_another_gets_its_whole_gradient(is_separable, plays):
    def program(prepare, where):
        weight = torch.randn(4, 4).to(where).requires_grad_()

        def network(x):
            hidden = (x @ weight).tanh()
            logits = (hidden @ weight).sin()
            return (logits @ weight * (x if is_separable else hidden)).square().sum(), logits

        function = prepare(network)
        for _ in range(CALLS):
            loss, logits = function(torch.randn(3, 4).to(where))
            logits.register_hook(lambda grad: grad / 2)
            logits.retain_grad()
            (loss + logits.sum()).backward()
            yield logits.grad, weight.grad
            loss, logits = function(torch.randn(3, 4).to(where))
            slopes = torch.autograd.grad(loss, [logits, weight], create_graph=True)
            yield slopes, torch.autograd.grad(sum(slope.square().sum() for slope in slopes), weight)

    assert_same_as_cpu(program)
    assert bool(plays) == is_separable


def test_unrelated_outputs_have_backward_passes_of_their_own():
    def program(prepare, where):
        a, b = (torch.randn(4).to(where).requires_grad_() for _ in range(2))
        function = prepare(lambda: (a.exp().sum(), b.sin().sum()))
        for _ in range(CALLS):
            for loss in function():
                loss.backward()
                yield a.grad, b.grad

    assert_same_as_cpu(program)


def test_literals_in_a_function_of_cpu_tensors():
    def function(x):
        return x + torch.tensor([1.0, 2.0]), x * torch.tensor(2.0), torch.tensor([])

    results = compiled(function)(torch.ones(2))
    assert {type(y) for y in results} == {torch.Tensor}
    torch.testing.assert_close(results, function(torch.ones(2)))


def test_changing_a_saved_tensor_is_refused_as_in_eager_code():
    weight = torch.randn(4).to("ort").requires_grad_()
    function = compiled(lambda x: (x * weight).sin())
    for _ in range(CALLS):
        function(torch.ones(4, device="ort")).sum().backward()
    y = function(x := torch.ones(4, device="ort"))
    x += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_autocast_follows_weights_that_change():
    model = nn.Linear(8, 8).to("ort")
    twin, function, x = copy.deepcopy(model), compiled(model), torch.randn(4, 8).to("ort")
    for _ in range(CALLS):
        with torch.autocast("ort", torch.bfloat16):
            outputs = [function(x), twin(x)]
        for module, y in zip((model, twin), outputs, strict=True):
            y.float().square().mean().backward()
            torch.optim.SGD(module.parameters(), 0.1).step()
        torch.testing.assert_close(*on_host(outputs), rtol=0, atol=0)


@lengths
def test_a_tape_keeps_no_tensor(depth):
    function = compiled(lambda x, weight: mix(x * weight, depth))
    before = torch.ort.memory_allocated()
    for _ in range(CALLS):
        weight = torch.randn(256, 256).to("ort").requires_grad_()
        function(torch.randn(256, 256).to("ort"), weight).sum().backward()
    del weight
    torch.ort.synchronize()
    assert torch.ort.memory_allocated() - before < 256 * 256


def test_settings_meant_for_inductor_are_accepted():
    assert compiled(torch.neg, mode="reduce-overhead")(torch.ones((), device="ort")).item() == -1


@pytest.mark.parametrize("mode", [None, "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs"])
def test_the_default_backend_trains_from_tapes(mode, plays):
    on_cpu = nn.Sequential(nn.Linear(4, 4), nn.GELU())
    on_ort, x = copy.deepcopy(on_cpu).to("ort"), torch.randn(2, 4)
    fast = torch.compile(on_ort, mode=mode)
    for _ in range(CALLS):
        torch.compiler.cudagraph_mark_step_begin()
        on_cpu(x).sum().backward()
        fast(x.to("ort")).sum().backward()
    assert plays
    torch.testing.assert_close(on_ort[0].weight.grad.cpu(), on_cpu[0].weight.grad)


@pytest.mark.parametrize("backend", ["inductor", "ort"])
def test_a_graph_that_moves_its_inputs_to_the_device_leaves_its_result_there(backend):
    result = torch.compile(lambda x: x.to("ort") + torch.ones(2, device="ort"), backend=backend)(
        torch.ones(2)
    )
    assert result.is_ort and result.tolist() == [2, 2]


def test_a_graph_on_cpu_still_goes_to_inductor(monkeypatch):
    import torch._inductor.compile_fx as inductor

    modes = []
    monkeypatch.setattr(
        inductor, "compile_fx", lambda graph, _, **k: modes.append(k["config_patches"]) or graph
    )
    assert torch.compile(lambda x: x + 1, mode="max-autotune")(torch.ones(1)).item() == 2
    assert [patches["max_autotune"] for patches in modes] == [True]


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.TransformerEncoderLayer(8, 2, 16, dropout=0, batch_first=True),
        lambda: nn.Sequential(
            nn.RMSNorm(8), nn.GroupNorm(2, 4), nn.Conv1d(4, 4, 1), nn.BatchNorm1d(4), nn.PReLU()
        ),
    ],
)
def test_a_loss_that_is_returned_with_its_logits(make):
    def gradients(model, call):
        x = torch.linspace(-1, 1, 64).cos().view(2, 4, 8).to(next(model.parameters()).device)
        for _ in range(CALLS):
            model.zero_grad()
            call(model, x)[0].backward()
        return on_host([p.grad for p in model.parameters()])

    def forward(model, x):
        return ((y := model(x)) * x).mean(), y

    model = make()
    actual = gradients(copy.deepcopy(model).to("ort"), torch.compile(forward))
    torch.testing.assert_close(actual, gradients(model, forward))


def test_dynamo_does_not_compile_the_devices_own_python():
    torch_ort.clear_training_ep_instances()
    torch_ort.set_device(0, "CPUExecutionProvider")
    frames = torch._dynamo.utils.counters["frames"]
    before = frames["total"]
    function = torch.compile(lambda x: x[x > 0].sum() if x.logit().sum() > 0 else x)
    assert function(torch.tensor([0.75, 0.5], device="ort")).item() == 1.25
    assert 0 < frames["total"] - before < 10
