import pickle

import lightning
import pytest
import pytorch_lightning
import torch
import torch.nn.functional as F
from library_programs import classifier, lightning_fit, loader, mlp

from torch_ort.integrations.lightning import OrtStrategy

pytestmark = pytest.mark.filterwarnings("ignore:::lightning")
WAYS = {
    "strategy": lambda device: {"strategy": OrtStrategy(device)},
    "accelerator": lambda device: {"accelerator": "ort", "devices": [device.index]},
    "model": lambda device: {"model": classifier().to(device)},
}
each_way = pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
each_precision = pytest.mark.parametrize(
    ("precision", "dtype"),
    [("32", torch.float32), ("16-mixed", torch.float16), ("bf16-mixed", torch.bfloat16)],
)
ORT, CPU = torch.device("ort:0"), torch.device("cpu")


@pytest.fixture(autouse=True)
def _first_device():
    yield
    torch.ort.set_device(0)


@each_way
def test_trains_and_resumes_on_ort(way, device, tmp_path):
    expected = lightning_fit(epochs=2, accelerator="cpu")[1].losses
    trainer, first = lightning_fit(**way(device))
    trainer.save_checkpoint(tmp_path / "last.ckpt")
    _, second = lightning_fit(epochs=2, resume=tmp_path / "last.ckpt", **way(device))
    assert first.losses + second.losses == pytest.approx(expected, rel=1e-5)
    assert first.seen == second.seen == {(device, torch.float32)}


@each_way
@each_precision
def test_precision_is_the_devices(way, precision, dtype):
    trainer, model = lightning_fit(**way(ORT), precision=precision)
    assert model.seen == {(ORT, dtype)}
    assert (trainer.scaler is not None and trainer.scaler.is_enabled()) == (dtype == torch.float16)
    expected = lightning_fit(accelerator="cpu")[1].losses
    assert model.losses == pytest.approx(expected, rel=max(torch.finfo(dtype).eps, 1e-5))


@pytest.mark.parametrize("package", [lightning, pytorch_lightning])
def test_each_package_takes_the_name_and_follows_the_model(package):
    assert lightning_fit(package=package, accelerator="ort", devices=-1)[1].seen == {(ORT, torch.float32)}
    assert lightning_fit(classifier(package).to(ORT), package=package)[1].seen == {(ORT, torch.float32)}


def test_trainer_can_be_pickled():
    trainer = pickle.loads(pickle.dumps(pytorch_lightning.Trainer(accelerator="ort", logger=False)))
    assert (trainer.accelerator.name(), trainer.strategy.root_device) == ("ort", ORT)


def test_validation_follows_the_model():
    model = classifier().to(ORT)
    lightning.Trainer(logger=False).validate(model=model, dataloaders=loader())
    assert model.seen == {(ORT, torch.float32)}


def test_asking_for_cpu_outranks_the_models_device():
    assert lightning_fit(classifier().to(ORT), accelerator="cpu")[1].seen == {(CPU, torch.float32)}


def test_a_move_off_ort_is_warned_of():
    with pytest.warns(UserWarning, match="from ort:0 to cpu"):
        lightning_fit(classifier().to(ORT), strategy=lightning.pytorch.strategies.SingleDeviceStrategy())
    with pytest.warns(UserWarning, match="from ort:0 to cpu"):
        lightning.Fabric().setup(mlp().to(ORT))


@each_precision
def test_fabric_trains_on_ort(precision, dtype):
    def train(fabric):
        model, losses, seen = mlp(), [], set()
        model.register_forward_hook(lambda _, __, y: seen.add((y.device, y.dtype)))
        model, optimizer = fabric.setup(model, torch.optim.AdamW(model.parameters(), lr=0.01))
        for x, y in fabric.setup_dataloaders(loader()):
            optimizer.zero_grad()
            fabric.backward(loss := F.cross_entropy(model(x), y))
            optimizer.step()
            losses.append(loss.item())
        return losses, seen

    losses, seen = train(lightning.Fabric(accelerator="ort", precision=precision))
    assert seen == {(ORT, dtype)}
    assert losses == pytest.approx(train(lightning.Fabric())[0], rel=max(torch.finfo(dtype).eps, 1e-5))
