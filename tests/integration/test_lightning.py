import lightning
import pytest
import torch
import torch.nn.functional as F
from lightning.pytorch.utilities.exceptions import MisconfigurationException
from networks import batch, mlp
from torch.utils.data import DataLoader, TensorDataset

from torch_ort.integrations.lightning import OrtStrategy

pytestmark = pytest.mark.filterwarnings("ignore:::lightning")


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.network, self.losses, self.seen = mlp(), [], set()

    def training_step(self, data):
        logits = self.network(data[0])
        loss = F.cross_entropy(logits, data[1])
        self.log("loss", loss, on_epoch=True)
        self.losses.append(loss.item())
        self.seen.add((logits.device, logits.dtype))
        return loss

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), lr=0.01)


def fit(epochs=1, resume=None, **options):
    quiet = dict.fromkeys(
        ["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False
    )
    trainer, model = (
        lightning.Trainer(max_epochs=epochs, gradient_clip_val=0.5, **quiet, **options),
        Classifier(),
    )
    try:
        trainer.fit(model, DataLoader(TensorDataset(*batch(size=32)), batch_size=8), ckpt_path=resume)
    finally:
        torch.ort.set_device(0)
    return trainer, model


def test_trains_and_resumes_on_ort(device, tmp_path):
    expected = fit(epochs=2, accelerator="cpu")[1].losses
    trainer, first = fit(strategy=OrtStrategy(device))
    trainer.save_checkpoint(tmp_path / "last.ckpt")
    _, second = fit(epochs=2, resume=tmp_path / "last.ckpt", strategy=OrtStrategy(device))
    assert first.losses + second.losses == pytest.approx(expected, rel=1e-5)
    assert first.seen == second.seen == {(device, torch.float32)}


@pytest.mark.parametrize(
    ("precision", "dtype"), [("16-mixed", torch.float16), ("bf16-mixed", torch.bfloat16)]
)
def test_mixed_precision_is_the_devices(precision, dtype):
    trainer, model = fit(strategy=OrtStrategy(), precision=precision)
    assert model.seen == {(torch.device("ort:0"), dtype)}
    assert (trainer.scaler is not None and trainer.scaler.is_enabled()) == (dtype == torch.float16)
    assert model.losses == pytest.approx(fit(accelerator="cpu")[1].losses, rel=torch.finfo(dtype).eps)


def test_accelerator_alone_does_not_train_on_cpu():
    with pytest.raises(MisconfigurationException, match=r"would train on cpu.*OrtStrategy"):
        fit(accelerator="ort")
