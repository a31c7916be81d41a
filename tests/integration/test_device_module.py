import pytest
import torch
from networks import batch, mlp, runs_so_far, train
from torch.utils.data import DataLoader, TensorDataset

import torch_ort


def test_ort_is_the_accelerator(test_provider):
    assert torch.accelerator.current_accelerator(check_available=True).type == "ort"
    assert torch.get_device_module("ort") is torch.ort
    assert torch.accelerator.device_count() == torch.ort.device_count() >= 2


@pytest.mark.parametrize("context", [torch.ort.device, torch.accelerator.device_index])
def test_current_device(test_provider, context):
    with context(1):
        assert torch.ort.current_device() == torch.accelerator.current_device_index() == 1
        assert torch.empty(1, device="ort").device == test_provider
        with torch.ort.device_of(torch.empty(1)):
            assert torch.ort.current_device() == 1
        with torch.ort.device_of(torch.empty(1, device="ort:0")):
            assert torch.ort.current_device() == 0
    assert torch.ort.current_device() == 0


@pytest.mark.parametrize(
    "name", ["set_device", "synchronize", "get_device_name", "memory_allocated", "current_stream", "Stream"]
)
def test_unbound_index_is_refused(name):
    with pytest.raises(RuntimeError, match=r"torch_ort\.set_device\(7"):
        getattr(torch.ort, name)(7)
    assert torch.ort.current_device() == 0


def test_properties(test_provider):
    assert torch.ort.get_device_name() == "CPUExecutionProvider"
    properties = torch.ort.get_device_properties(test_provider)
    assert (properties.name, properties.options["quiet"]) == ("TestExecutionProvider", "1")
    assert properties.total_memory == torch.ort.mem_get_info(test_provider)[1] > 0


@pytest.mark.parametrize("context", [torch.ort.stream, lambda stream: stream])
def test_stream_context(device, context):
    side, default = torch.ort.Stream(device), torch.ort.default_stream(device)
    x = torch.ones(3, device=device)
    side.wait_stream(default)
    with context(side):
        assert torch.ort.current_stream() == side != default
        y = x * 2
        y.record_stream(default)
    assert (torch.ort.current_device(), torch.ort.current_stream(device)) == (0, default)
    default.wait_event(side.record_event())
    assert (y + x).tolist() == [3] * 3


@pytest.mark.parametrize(
    "wait",
    [
        torch.ort.synchronize,
        torch.accelerator.synchronize,
        lambda: torch.ort.current_stream().synchronize(),
        lambda: torch.ort.current_stream().query(),
        lambda: torch.ort.current_stream().record_event().synchronize(),
        lambda: torch.ort.Event(enable_timing=True).record(),
    ],
)
def test_waiting_runs_the_queue(wait):
    x = torch.ones(3).to("ort")
    torch_ort.reset_stats()
    x.add_(1)
    assert runs_so_far() == 0
    wait()
    assert runs_so_far() > 0


def test_events_time_the_work_between_them():
    start, end = torch.ort.Event(enable_timing=True), torch.ort.Event(enable_timing=True)
    x = torch.ones(512, 512).to("ort")
    start.record()
    y = x @ x
    end.record()
    assert end.query()
    assert start.elapsed_time(end) > 0.05  # Milliseconds; less would be 5 TFLOPS.
    assert y[0, 0] == 512
    with pytest.raises((RuntimeError, ValueError), match="recorded"):
        start.elapsed_time(torch.ort.Event(enable_timing=True))


def test_default_device(device):
    expected = train(mlp())
    model, data = mlp().to(device), batch()
    torch.set_default_device(device)
    try:
        layer = torch.nn.Linear(2, 2)
        assert layer.weight.device == torch.tensor([1.0]).device == torch.get_default_device() == device
        optimizer = torch.optim.AdamW(model.parameters())
        loss = torch.nn.functional.cross_entropy(model(data[0].to(device)), data[1].to(device))
        loss.backward()
        optimizer.step()
    finally:
        torch.set_default_device(None)
    assert loss.item() == pytest.approx(expected[0], rel=1e-5)


def test_pinned_memory(device):
    x = torch.arange(6.0)
    pinned = x.pin_memory()
    assert pinned.is_pinned() and pinned[3:].is_pinned() and not x.is_pinned()
    assert torch.empty(3, pin_memory=True).is_pinned()
    moved = pinned.to(device, non_blocking=True)
    pinned.zero_()
    assert torch.equal(moved.to("cpu", non_blocking=True), x)
    (first,) = next(iter(DataLoader(TensorDataset(x), batch_size=2, pin_memory=True)))
    assert first.is_pinned()
    torch.accelerator.empty_host_cache()


def test_memory_summary():
    torch.ort.reset_max_memory_allocated()
    held = torch.empty(2**20, device="ort")
    assert f"{torch.ort.memory_allocated() / 2**20:.2f} MiB" in torch.ort.memory_summary(abbreviated=True)
    assert torch.ort.memory_stats_as_nested_dict()["allocated_bytes"]["all"]["peak"] >= held.nbytes


def test_amp_has_the_device_filled_in():
    from torch.ort.amp import GradScaler, autocast, custom_bwd, custom_fwd

    class Double(torch.autograd.Function):
        forward = staticmethod(custom_fwd(lambda ctx, x: x * 2, cast_inputs=torch.float32))
        backward = staticmethod(custom_bwd(lambda ctx, grad: grad * 2))

    w, scaler = torch.ones(2, 2, device="ort", requires_grad=True), GradScaler(init_scale=4)
    with autocast():
        product = w @ w
        doubled = Double.apply(product)
    scaler.scale(doubled.sum()).backward()
    assert (product.dtype, doubled.dtype, w.grad.tolist()) == (torch.float16, torch.float32, [[32, 32]] * 2)


def test_tensor_types():
    made = (
        torch.ort.FloatTensor([1, 2]),
        torch.ones(2).long().type(torch.ort.FloatTensor),
        torch.ort.FloatTensor(2),
    )
    assert [(x.device.type, x.dtype, x.shape) for x in made] == [("ort", torch.float32, (2,))] * 3
    assert isinstance(made[0], torch.ort.FloatTensor) and not isinstance(made[0], torch.ort.LongTensor)
    assert torch.ort.LongTensor(made[0].cpu().numpy()).tolist() == [1, 2]


def test_ranges_reach_the_profiler():
    with torch.profiler.profile() as profiler, torch.ort.nvtx.range("step {}", 3):
        assert [torch.ort.nvtx.range_push("inner"), torch.ort.nvtx.range_pop()] == [0, 0]
    assert {"step 3", "inner"} <= {event.name for event in profiler.events()}


def test_checks_for_a_new_gpu_say_no():
    assert torch.ort.get_device_capability() < (7, 0) and not torch.ort.is_tf32_supported()
