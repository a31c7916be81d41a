import pytest
import safetensors
import torch
from huggingface_hub import PyTorchModelHubMixin
from networks import mlp, weights
from safetensors.torch import load_file, load_model, save_file


@pytest.fixture
def file(tmp_path):
    save_file(mlp().to("ort").state_dict(), tmp_path / "model.safetensors")
    return tmp_path / "model.safetensors"


@pytest.mark.parametrize("spell", [str, torch.device, lambda device: "ort"])
def test_tensors_load_onto_the_device(spell, device, file):
    expected, model = mlp().to(device).state_dict(), mlp(seed=1).to(device)
    with torch.ort.device(device if spell(device) == "ort" else 0):
        torch.testing.assert_close(load_file(file, device=spell(device)), expected)
        load_model(model, file, device=spell(device))
        with safetensors.safe_open(file, "pt", spell(device)) as opened:
            assert isinstance(opened, safetensors.safe_open)
            torch.testing.assert_close(opened.get_slice("0.weight")[2:4], expected["0.weight"][2:4])
    torch.testing.assert_close(model.state_dict(), expected)


def test_other_devices_are_as_they_were(file):
    torch.testing.assert_close(load_file(file), mlp().state_dict())
    with pytest.raises(safetensors.SafetensorError, match="device ortho is invalid"):
        load_file(file, "ortho")


def test_hub_mixin_loads_through_the_device(tmp_path):
    class Model(torch.nn.Module, PyTorchModelHubMixin):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(2, 3)

    (model := Model().to("ort")).save_pretrained(tmp_path)
    torch.testing.assert_close(weights(Model.from_pretrained(tmp_path, map_location="ort")), weights(model))
