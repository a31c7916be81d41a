import pytest
import torch
import torch.nn.functional as F
from accelerate import Accelerator, init_empty_weights, load_checkpoint_and_dispatch
from accelerate.state import AcceleratorState, GradientState
from networks import batch, mlp
from safetensors.torch import save_model
from torch.utils.data import DataLoader, TensorDataset


@pytest.fixture(autouse=True)
def _new_state():
    yield
    AcceleratorState._reset_state(reset_partial_state=True)
    GradientState._reset_state()


def prepare(dropout=0.0, **options):
    AcceleratorState._reset_state(reset_partial_state=True)
    accelerator, model = Accelerator(**options), mlp(dropout=dropout)
    loader = DataLoader(TensorDataset(*batch(size=32)), batch_size=8)
    return accelerator, *accelerator.prepare(model, torch.optim.AdamW(model.parameters(), lr=0.01), loader)


def epoch(accelerator, model, optimizer, loader):
    losses = []
    for x, y in loader:
        with accelerator.accumulate(model):
            accelerator.backward(loss := F.cross_entropy(model(x), y))
            if accelerator.sync_gradients:
                accelerator.clip_grad_norm_(model.parameters(), 0.5)
            optimizer.step()
            optimizer.zero_grad()
        losses.append(loss.item())
    return losses


@pytest.mark.parametrize(
    ("precision", "dtype"), [("no", torch.float32), ("fp16", torch.float16), ("bf16", torch.bfloat16)]
)
def test_trains_on_ort(precision, dtype):
    expected = epoch(*prepare(cpu=True, gradient_accumulation_steps=2))
    accelerator, model, *rest = prepare(mixed_precision=precision, gradient_accumulation_steps=2)
    seen = set()
    model[0].register_forward_hook(lambda _, __, y: seen.add((y.device.type, y.dtype)))
    assert epoch(accelerator, model, *rest) == pytest.approx(expected, rel=max(torch.finfo(dtype).eps, 1e-5))
    assert seen == {("ort", dtype)}


def test_saved_state_has_the_devices_random_state(tmp_path):
    run = prepare(dropout=0.5)
    epoch(*run)
    run[0].save_state(tmp_path)
    expected = epoch(*run)
    run[0].load_state(tmp_path)
    assert epoch(*run) == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize(
    "device_map", ["auto", {"": "ort"}, {"0": 0, "3": "cpu"}, {"0": "ort:0", "3": "disk"}], ids=str
)
def test_checkpoint_is_dispatched(device_map, tmp_path):
    save_model(mlp(), file := str(tmp_path / "model.safetensors"), {"format": "pt"})
    with init_empty_weights():
        model = mlp()
    model = load_checkpoint_and_dispatch(model, file, device_map, offload_folder=tmp_path / "offload")
    assert model[0].weight.device.type == "ort"
    x, _ = batch()
    torch.testing.assert_close(model(x.to("ort")).cpu(), mlp()(x))
