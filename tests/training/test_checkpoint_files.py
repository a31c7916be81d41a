import json
import os
import signal
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
import safetensors.torch
import torch
from torch.testing import assert_close
from trainer_setup import Net, batches, make_trainer

from torch_ort.training import CheckpointError, checkpoint, files, optim


def trained(config=None, steps=2, net=None, **options):
    trainer = make_trainer(net or Net(), config or optim.AdamConfig(lr=0.1), **options)
    for batch in batches(steps):
        trainer.train_step(*batch)
    return trainer


@pytest.mark.parametrize("form", ["module", "onnx"])
@pytest.mark.parametrize("config", [optim.SGDConfig(lr=0.1), optim.AdamConfig(), optim.LambConfig()])
def test_a_run_resumes_exactly_even_between_updates(form, config, tmp_path):
    options = {"batch": {"gradient_accumulation_steps": 2}, "lr_scheduler": optim.LinearWarmupLRScheduler(9)}
    first, second = (trained(config, steps, form=form, **options) for steps in (5, 0))
    first.save_checkpoint(tmp_path / "run", {"epoch": 3})
    assert second.load_checkpoint(tmp_path / "run") == {"epoch": 3}
    with pytest.warns(UserWarning, match="what was loaded"):
        np.testing.assert_equal(second.state_dict(), first.state_dict())
    for batch in batches(4):
        assert_close(second.train_step(*batch), first.train_step(*batch))
    assert second._train_step_info.optimization_step == 4
    assert os.listdir(tmp_path) == ["run"]


def test_layout_of_the_state():
    with pytest.warns(UserWarning, match="empty"):
        assert trained(steps=0).state_dict() == {}
    adam, lamb = trained().state_dict(), trained(optim.LambConfig()).state_dict()
    assert adam["model"]["full_precision"]["fc1.weight"].shape == (5, 6)
    assert list(adam["optimizer"]["fc1.bias"]) == ["Moment_1", "Moment_2", "Update_Count"]
    assert adam["optimizer"]["fc1.bias"]["Update_Count"].tolist() == [3]
    assert adam["train_step_info"] == {"optimization_step": 2, "step": 2}
    assert lamb["trainer_options"]["optimizer_name"] == "LambOptimizer"
    assert lamb["optimizer"]["shared_optimizer_state"]["Step"].tolist() == [3]


def test_a_state_is_a_copy_in_both_directions():
    source, target = trained(), trained()
    state = source.state_dict()
    expected = source.state_dict()
    target.load_state_dict(state)
    for trainer in source, target:
        trainer.train_step(*batches(1)[0])
    np.testing.assert_equal(state, expected)


def test_only_a_loose_load_takes_part_of_the_weights():
    trainer, part = trained(), {"fc1.bias": torch.ones(5), "other": torch.ones(1)}
    before = trainer.state_dict(pytorch_format=True)
    with pytest.raises(RuntimeError, match=r"Missing keys: \['fc1.weight'.*Unexpected keys: \['other'\]"):
        trainer.load_state_dict(part)
    trainer.load_state_dict(part, strict=False)
    assert_close(
        trainer.state_dict(pytorch_format=True), before | {"fc1.bias": torch.ones(5)}, rtol=0, atol=0
    )


def test_weights_alone_load_under_another_optimizer(tmp_path):
    source, target = trained(), trained(optim.LambConfig())
    source.save_checkpoint(tmp_path / "run", include_optimizer_states=False)
    target.load_checkpoint(tmp_path / "run")
    np.testing.assert_equal(target.state_dict()["model"], source.state_dict()["model"])


def relabel(path, **changes):
    with safetensors.safe_open(path, "pt") as file:
        metadata = file.metadata()
    tensors = safetensors.torch.load(path.read_bytes())
    path.write_bytes(safetensors.torch.save(tensors, metadata | changes))


def replace(path, trainer):
    path.unlink()
    trainer.save_checkpoint(path)


SPOILERS = {
    "empty": (lambda path: path.write_bytes(b""), "cut off"),
    "cut in the header": (lambda path: path.write_bytes(path.read_bytes()[:99]), "cut off"),
    "cut in the data": (lambda path: path.write_bytes(path.read_bytes()[:-1]), "cut off"),
    "pickle": (lambda path: torch.save({}, path), "not a checkpoint"),
    "plain safetensors": (lambda path: safetensors.torch.save_file({}, path), "not a checkpoint"),
    "newer": (lambda path: relabel(path, version="2"), "version 2"),
    "of onnxblock": (lambda path: relabel(path, kind="onnxblock"), "of onnxblock, not of ORTTrainer"),
    "lost tensor": (lambda path: relabel(path, contents=json.dumps(["tensor", "lost"])), "damaged"),
    "last layer wider": (
        lambda path: replace(path, trained(net=Net(classes=4))),
        r"fc2.weight has .*\[4, 5\]",
    ),
    "other optimizer": (lambda path: replace(path, trained(optim.LambConfig())), "LambOptimizer"),
}


@pytest.mark.parametrize("case", SPOILERS)
def test_a_bad_file_is_explained_and_changes_nothing(case, tmp_path):
    spoil, message = SPOILERS[case]
    trained(steps=1).save_checkpoint(tmp_path / "run")
    spoil(tmp_path / "run")
    trainer = trained()
    before = trainer.state_dict()
    with pytest.raises(CheckpointError, match=message):
        trainer.load_checkpoint(tmp_path / "run")
    np.testing.assert_equal(trainer.state_dict(), before)


def test_every_kind_of_value_comes_back(tmp_path):
    arrays = [np.arange(6).reshape(2, 3).T, np.array(1.5), np.zeros((0, 2)), np.ones(2, ml_dtypes.bfloat16)]
    plain = {1: (None, True, "é", b"\0", {2}), "1": ["tensor", 2**70, float("inf")], (1, 2): np.float32(0.1)}
    tensor = torch.randn(3, dtype=torch.bfloat16)
    checkpoint.save(
        tmp_path / "a", "test", {"arrays": arrays, "plain": plain, "tensors": [tensor, tensor[1]]}
    )
    loaded = checkpoint.load(tmp_path / "a", "test")
    assert repr(loaded["plain"]) == repr(plain)
    assert repr(loaded["arrays"]) == repr(arrays)
    assert_close(loaded["tensors"], [tensor, tensor[1]], rtol=0, atol=0)
    with pytest.raises(TypeError, match="the object at user/0"):
        checkpoint.save(tmp_path / "b", "test", {"user": [object()]})
    assert os.listdir(tmp_path) == ["a"]


@pytest.mark.parametrize("has_unnamed_files", [True, False])
def test_the_trainer_never_overwrites(has_unnamed_files, tmp_path, monkeypatch):
    if not has_unnamed_files:
        monkeypatch.delattr(os, "O_TMPFILE")
    trained().save_checkpoint(tmp_path / "run")
    first = (tmp_path / "run").read_bytes()
    with pytest.raises(FileExistsError, match="run"):
        trained().save_checkpoint(tmp_path / "run")
    assert (tmp_path / "run").read_bytes() == first
    assert os.listdir(tmp_path) == ["run"]


# The kernel kills the process in the middle of the write, as the file passes the limit on its size.
KILLED_SAVE = """
import resource, runpy, signal, sys
write_atomically = runpy.run_path(sys.argv[1])["write_atomically"]
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
write_atomically(sys.argv[2], bytes(100_000))
"""


@pytest.mark.parametrize("name", ["earlier", "new"])
def test_a_killed_save_leaves_no_partial_file(name, tmp_path):
    checkpoint.save(tmp_path / "earlier", "test", {"step": 1})
    killed = subprocess.run([sys.executable, "-c", KILLED_SAVE, files.__file__, tmp_path / name])
    assert killed.returncode == -signal.SIGXFSZ
    assert os.listdir(tmp_path) == ["earlier"]
    assert checkpoint.load(tmp_path / "earlier", "test") == {"step": 1}
