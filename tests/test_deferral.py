"""Deferred execution does less work, and cannot otherwise be told from immediate."""

import copy
import ctypes
import signal

import numpy as np
import onnxruntime
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import torch_ort
import torch_ort.compiler


def mlp():
    return nn.Sequential(nn.Linear(96, 80), nn.ReLU(), nn.Linear(80, 10), nn.LogSoftmax(1))


def train_step(model, optimizer, size, device="ort"):
    optimizer.zero_grad()
    loss = F.nll_loss(model(torch.randn(size, 96).to(device)), torch.randint(10, (size,)).to(device))
    loss.backward()
    optimizer.step()
    return loss.item()


OPTIMIZERS = {
    "sgd": lambda p: torch.optim.SGD(p, lr=0.1),
    "momentum": lambda p: torch.optim.SGD(p, lr=0.1, momentum=0.9, weight_decay=0.01),
    "adamw": lambda p: torch.optim.AdamW(p),
}


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_new_batch_sizes_and_learning_rates_build_nothing(name, mode):
    model = mlp().to("ort")
    optimizer = OPTIMIZERS[name](model.parameters())
    with torch_ort.strict():
        for _ in range(3):
            train_step(model, optimizer, 64)
        torch_ort.reset_stats()
        for size, rate in zip(
            [64, 7, 1, 80, 10, 96, 300], [0.3, 1e-4, 1.0, 0.0, 0.02, 0.5, 0.01], strict=True
        ):
            optimizer.param_groups[0]["lr"] = rate
            train_step(model, optimizer, size)
    counts = torch_ort.stats()
    assert (counts.sessions_created, counts.lowerings) == (0, 0)
    assert counts.runs <= 3 * 7 if mode == "deferred" else counts.runs == counts.ops.total()


def frozen_model(device):
    """A model whose weights are constants, unless it is on the CPU provider, and its twin on the CPU."""
    twin = mlp().requires_grad_(False)
    model = copy.deepcopy(twin).to(device)
    for _ in range(200):
        with torch_ort.capture() as graphs:
            model(torch.randn(4, 96).to(device)).cpu()
        if graphs[0].frozen if device.index else len(graphs) == 1:
            return model, twin
    raise AssertionError("the weights never became constants")


WRITES = {
    "in place": lambda m: m[0].weight.mul_(2),
    "data": lambda m: m[0].weight.data[3].fill_(1),
    "new data": lambda m: setattr(m[0].weight, "data", m[0].weight * 3),
    "state dict": lambda m: m.load_state_dict({k: v.cpu() + 0.1 for k, v in m.state_dict().items()}),
}


@pytest.mark.parametrize("write", WRITES)
def test_a_write_to_a_frozen_weight_is_seen(write, device):
    torch_ort.clear_training_ep_instances()  # Forgets how often earlier tests made the device wait.
    torch_ort.set_device(device.index, *next(iter(torch_ort.get_ort_device_provider_info(device).items())))
    model, twin = frozen_model(device)
    for m in (model, twin):
        WRITES[write](m)
    x = torch.randn(4, 96)
    torch.testing.assert_close(model(x.to(device)).cpu(), twin(x))


def runs_until_frozen(model):
    for count in range(1, 200):
        with torch_ort.capture() as graphs:
            model(torch.randn(4, 96).to(model[0].weight.device)).cpu()
        if graphs[0].frozen:
            return count
    raise AssertionError("the weights never became constants")


def test_only_weights_that_keep_being_written_wait_long_to_freeze(new_test_provider):
    models = [mlp().requires_grad_(False).to(new_test_provider) for _ in range(5)]
    assert max(map(runs_until_frozen, models)) < 10
    model = models[-1]
    model[0].weight.add_(1)
    assert runs_until_frozen(model) > 16
    for _ in range(100):  # As an evaluation between two epochs does.
        model(torch.randn(4, 96).to(model[0].weight.device)).cpu()
    model[0].weight.add_(1)
    assert runs_until_frozen(model) <= 3


def as_array(tensor):
    return np.ctypeslib.as_array((ctypes.c_float * tensor.numel()).from_address(tensor.data_ptr()))


@pytest.mark.parametrize("expose", [as_array, lambda t: torch.from_dlpack(torch_ort.ort_to_dlpack(t))])
def test_a_raw_write_to_a_weight_is_seen(expose):
    model, twin = frozen_model(torch_ort.device())
    expose(model[0].weight)[:] = 0.01
    twin[0].weight.fill_(0.01)
    x = torch.randn(4, 96)
    torch.testing.assert_close(model(x.to("ort")).cpu(), twin(x))


def test_data_ptr_runs_the_queue_and_the_address_then_stays():
    x = torch.ones(4, device="ort") * 2
    address = x.data_ptr()
    for expected in (4, 8, 16):
        x.copy_(x.flip(0) * 2)
        assert as_array(x).tolist() == [expected] * 4 and x.data_ptr() == address


def test_a_weight_that_is_read_and_updated_in_one_graph(device):
    def run(where):
        w, g = (torch.arange(64.0).view(8, 8).to(where) / n for n in (10, 70))
        results = []
        for _ in range(4):
            before = g @ w
            w.sub_(g)
            g.mul_(0.5).add_(w, alpha=0.01)
            results.append((before.cpu(), (g @ w).cpu()))
        return results

    torch.testing.assert_close(run(device), run("cpu"))


def test_two_tensors_that_swap_through_elementwise_ops():
    a, b = torch.zeros(999, device="ort"), torch.ones(999, device="ort")
    for step in range(1, 6):
        old = a * 1
        a.mul_(0).add_(b)
        b.mul_(0).add_(old)
        del old
        assert (a[-1].item(), b[0].item()) == (step % 2, 1 - step % 2)


def test_a_host_tensor_may_change_after_its_upload(device):
    host, scale, x = torch.ones(3), torch.tensor(2.0), torch.zeros(3, device=device)
    y = x + 1
    x.copy_(host, non_blocking=True)
    z = x * scale
    host.zero_(), scale.zero_()
    assert (x.tolist(), y.tolist(), z.tolist()) == ([1] * 3, [1] * 3, [2] * 3)


def test_hooks_and_retain_graph(device):
    def run(where):
        torch.manual_seed(1)
        model, seen = mlp().to(where), []
        model[0].weight.register_hook(lambda g: (seen.append(g.sum().item()), g * 2)[1])
        for _ in range(3):
            loss = model(torch.randn(5, 96).to(where)).mean()
            loss.backward(retain_graph=True)
            loss.backward()
        return seen, [p.grad.cpu() for p in model.parameters()]

    torch.testing.assert_close(run(device), run("cpu"), rtol=1e-4, atol=1e-6)


def test_one_seed_gives_the_same_numbers_in_both_modes(device):
    def draw():
        torch.manual_seed(3)
        torch.rand(5, device=device)  # Never computed when deferred, but it must still advance the generator.
        return F.dropout(torch.rand(50, device=device)).cpu()

    with torch_ort.immediate():
        expected = draw()
    assert all(draw().equal(expected) for _ in range(3))


@pytest.mark.parametrize("fused", [False, True])
def test_an_error_in_data_spoils_only_what_depended_on_it(fused, device):
    table, counter = torch.ones(3, 2, device=device), torch.zeros(1, device=device)

    def step(index):
        counter.add_(1)
        return F.embedding(torch.tensor([index], device=device), table) + 1, table * 5

    for _ in range(3 * fused):
        assert step(1)[0].tolist() == [[2, 2]]
    spoiled, other = step(3)
    with pytest.raises(IndexError, match="embedding"):
        other.cpu()
    assert other.sum().item() == 30 and counter.item() == 1 + 3 * fused
    for read in (spoiled.cpu, spoiled.data_ptr, lambda: (spoiled * 2).sum().item()):
        with pytest.raises(IndexError, match="embedding"):
            read()
    assert spoiled.fill_(4).tolist() == [[4, 4]]


def test_a_bad_label_raises_before_the_optimizer_spoils_the_weights():
    model = mlp().to("ort")
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    before = model[0].weight.cpu()
    F.nll_loss(model(torch.ones(1, 96, device="ort")), torch.tensor([10], device="ort")).backward()
    with pytest.raises(IndexError, match="nll_loss"):
        optimizer.step()
    assert model[0].weight.cpu().equal(before)
    assert train_step(model, optimizer, 4) > 0


def test_the_queue_is_bounded():
    x = torch.zeros(2, device="ort")
    with torch_ort.capture() as graphs:
        for _ in range(17000):
            x += 1
        assert {(graph.reason, len(graph.ops)) for graph in graphs} == {("queue full", 1)}
    assert x.tolist() == [17000] * 2


def test_explain_says_what_flushed_and_what_was_fused():
    x = torch.ones(7, 3, 2, device="ort")
    with torch_ort.explain() as explanation:
        for _ in range(5):
            (x * 3 - x / 2).sum((0, 1, 2)).item()
    rows = [line.split() for line in str(explanation).splitlines()[1:]]
    assert [row[:5] for row in rows[-2:]] == [[times, "item", "4", "one", "graph"] for times in "13"]


def test_a_saved_graph_runs_in_a_plain_session(tmp_path):
    model, x = mlp().to("ort"), torch.randn(3, 96).to("ort")
    with torch.no_grad(), torch_ort.capture(inputs=True) as graphs:
        for _ in range(2):
            y = (model(x) * 2 + 1).cpu()
    graphs[-1].save(tmp_path / "mlp.onnx")
    assert {node.domain for node in graphs[-1].to_onnx().graph.node} == {""}
    feeds = dict(np.load(tmp_path / "mlp.inputs.npz"))
    (result,) = onnxruntime.InferenceSession(tmp_path / "mlp.onnx").run(None, feeds)
    torch.testing.assert_close(torch.from_numpy(result), y)


@pytest.mark.parametrize("where", ["ort", "cpu"])
def test_torch_compile_trains_and_infers(where):
    twin = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Linear(16, 2))
    model = copy.deepcopy(twin).to(where)
    compiled = torch.compile(model, backend="ort", fullgraph=True)
    torch_ort.reset_stats()
    for training in (True, True, True, False):
        x = torch.randn(5, 3, 4, 4)
        with torch_ort.strict():
            outputs = [twin.train(training)(x), compiled.train(training)(x.to(where))]
            for y in outputs:
                y.square().mean().backward()
        torch.testing.assert_close(outputs[1].cpu(), outputs[0])
    torch.testing.assert_close(model[0].weight.grad.cpu(), twin[0].weight.grad, rtol=1e-4, atol=1e-5)
    assert torch_ort.stats().ops["aten::convolution_backward"] == 4


def test_frozen_weights_survive_a_trip_to_another_provider(test_provider):
    def run(table, weight):
        rows = F.embedding(torch.arange(50).to(table.device), table)
        return (rows @ weight + weight[0] + table[:50]).cpu()

    tensors = torch.randn(100, 128), torch.randn(128, 128)
    torch_ort.set_device(3, "CPUExecutionProvider")
    moved = [x.to("ort:3") for x in tensors]
    for provider in ("CPUExecutionProvider", "TestExecutionProvider", "CPUExecutionProvider"):
        torch_ort.set_device(3, provider, {"quiet": "1"} if provider.startswith("Test") else None)
        in_freed_memory = [torch.zeros_like(x).to("ort") for x in tensors * 4]
        for _ in range(8):
            torch.testing.assert_close(run(*moved), run(*tensors), rtol=1e-4, atol=1e-4)
        del in_freed_memory


@pytest.mark.parametrize("part", [slice(None), slice(4)])
def test_an_op_that_sees_one_storage_as_two_dtypes(part, device):
    def run(x):
        x[part].copy_(x.view(torch.int32)[part])
        return (x.view(torch.int32) + 1).cpu()

    for _ in range(4):
        x = torch.randn(8)
        assert torch.equal(run(x.to(device)), run(x))


@pytest.fixture
def signal_in_flush(monkeypatch):
    """Has a handler run while the next graph is being built."""
    compile_plan, before = torch_ort.compiler.compile_plan, signal.getsignal(signal.SIGUSR1)

    def signalled(*args):
        monkeypatch.undo()
        signal.raise_signal(signal.SIGUSR1)
        return compile_plan(*args)

    def arrange(handler):
        signal.signal(signal.SIGUSR1, lambda *_: handler())
        monkeypatch.setattr(torch_ort.compiler, "compile_plan", signalled)

    yield arrange
    signal.signal(signal.SIGUSR1, before)


def test_a_signal_handler_reads_finished_values(signal_in_flush, device):
    x, seen = torch.ones([1] * 11, dtype=torch.int16).to(device), []  # No other test builds this rank.
    signal_in_flush(lambda: seen.append(x.item()))
    assert x.add_(1).mul_(3).item() == 6
    assert seen == [6]


def test_an_exception_from_a_signal_handler_spoils_nothing(signal_in_flush, device):
    def time_out():
        raise TimeoutError

    x = torch.ones([1] * 12, dtype=torch.int16).to(device)
    signal_in_flush(time_out)
    with pytest.raises(TimeoutError):
        x.add_(1).mul_(3).item()
    assert x.item() == 6
