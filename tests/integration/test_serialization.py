import copy
import io
import pickle

import pytest
import safetensors.torch
import torch
from helpers import run_python
from networks import batch, mlp, runs_so_far, step, train, weights

import torch_ort


def saved_and_loaded(value, zipped=True, **options):
    file = io.BytesIO()
    torch.save(value, file, _use_new_zipfile_serialization=zipped)
    file.seek(0)
    return torch.load(file, weights_only=zipped, **options)


COPIES = {
    "save": saved_and_loaded,
    "legacy save": lambda value: saved_and_loaded(value, zipped=False),
    "deepcopy": copy.deepcopy,
    "pickle": lambda value: pickle.loads(pickle.dumps(value)),
}


@pytest.mark.parametrize("how", COPIES)
def test_copies_keep_values_layout_and_device(device, how):
    def tensors(where):
        x = torch.arange(12.0).to(where) * 2  # Still queued when it is copied.
        others = [x.to(dtype) for dtype in (torch.bool, torch.int64, torch.bfloat16, torch.complex64)]
        return [x.view(3, 4).t()[1:], x[5], torch.empty(0, 3, device=where), *others]

    for copied, expected in zip(COPIES[how](tensors(device)), tensors("cpu"), strict=True):
        assert (copied.device, copied.stride()) == (device, expected.stride())
        torch.testing.assert_close(copied.cpu(), expected, rtol=0, atol=0)


@pytest.mark.parametrize("how", ["save", "legacy save", "deepcopy"])
def test_copies_share_storage_with_each_other_and_not_with_the_original(device, how):
    original = torch.arange(4.0).to(device)
    base, tail = COPIES[how]((original, original[2:]))
    tail.zero_()
    assert base.tolist() == [0, 1, 0, 0]
    assert original.tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("how", COPIES)
def test_ops_are_still_deferred_after_a_copy(device, how):
    original = torch.ones(4).to(device)
    copied = COPIES[how](original)
    torch_ort.reset_stats()
    total = original + copied
    assert runs_so_far() == 0
    assert total.tolist() == [2] * 4


def test_map_location(device):
    on_host, on_device = torch.ones(2), torch.ones(2).to(device)
    assert saved_and_loaded(on_device, map_location="cpu").is_cpu
    assert saved_and_loaded(on_device, map_location={str(device): "ort:0"}).device == torch_ort.device(0)
    assert saved_and_loaded(on_host, map_location=device).device == device
    assert saved_and_loaded(on_host, map_location="ort").tolist() == [1, 1]
    with pytest.raises(RuntimeError, match=r"ORT device 7|ort:7"):
        saved_and_loaded(on_host, map_location="ort:7")


def test_memory_mapped_load(device, tmp_path):
    torch.save(torch.arange(3.0).to(device), tmp_path / "x.pt")
    loaded = torch.load(tmp_path / "x.pt", mmap=True)
    assert (loaded.device, loaded.tolist()) == (device, [0, 1, 2])


def test_checkpoint_opens_without_torch_ort(tmp_path):
    model = mlp().to("ort")
    optimizer = torch.optim.AdamW(model.parameters())
    step(model, optimizer, batch())
    checkpoint = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "cpu": weights(model)}
    torch.save(checkpoint, tmp_path / "checkpoint.pt")
    code = """
        import sys
        sys.modules["torch_ort"] = None
        import torch
        checkpoint = torch.load(sys.argv[1], map_location="cpu", weights_only=True)
        torch.testing.assert_close(dict(checkpoint["model"]), checkpoint["cpu"], rtol=0, atol=0)
        assert checkpoint["optimizer"]["state"][0]["exp_avg"].abs().sum() > 0
    """
    run_python(code, tmp_path / "checkpoint.pt")


def test_resumed_run_has_the_losses_of_the_unbroken_one(device):
    def start(seed):
        torch.manual_seed(seed)
        model = mlp(seed, dropout=0.5).to(device)
        return model, torch.optim.AdamW(model.parameters(), lr=0.01)

    model, optimizer = start(0)
    for i in range(4):
        step(model, optimizer, batch(i))
    state = (model.state_dict(), optimizer.state_dict(), torch.ort.get_rng_state(device))
    state = saved_and_loaded(state, map_location=device)
    unbroken = [step(model, optimizer, batch(i)) for i in range(4, 8)]

    model, optimizer = start(1)
    model.load_state_dict(state[0])
    optimizer.load_state_dict(state[1])
    torch.ort.set_rng_state(state[2], device)
    assert [step(model, optimizer, batch(i)) for i in range(4, 8)] == pytest.approx(unbroken, rel=1e-6)


def test_deep_copy_of_a_model_trains_alone(device):
    model = mlp().to(device)
    assert train(copy.deepcopy(model)) == pytest.approx(train(mlp()), rel=1e-5)
    torch.testing.assert_close(weights(model), weights(mlp()), rtol=0, atol=0)


def test_safetensors(device, tmp_path):
    model, path = mlp().to(device), tmp_path / "model.safetensors"
    train(model)
    safetensors.torch.save_file(model.state_dict(), path)
    torch.testing.assert_close(safetensors.torch.load_file(path), weights(model), rtol=0, atol=0)
    # safetensors knows no "ort", but a bare index means the accelerator.
    loaded = safetensors.torch.load_file(path, device=device.index)
    torch.testing.assert_close(loaded, dict(model.state_dict()), rtol=0, atol=0)


def test_safetensors_sees_tied_weights(device, tmp_path):
    model = torch.nn.Sequential(torch.nn.Embedding(5, 2), torch.nn.Linear(2, 5, bias=False))
    model[1].weight = model[0].weight
    safetensors.torch.save_model(model.to(device), tmp_path / "tied.safetensors")
    assert list(safetensors.torch.load_file(tmp_path / "tied.safetensors")) == ["0.weight"]
