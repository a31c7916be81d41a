import copy
import subprocess
import sys

import onnx
import onnxruntime
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close
from trainer_setup import DESCRIPTION, Net, NetWithLoss, batches, exported, make_trainer

import torch_ort
from torch_ort.training import ORTTrainer, ORTTrainerOptions, optim

both_forms = pytest.mark.parametrize("form", ["module", "onnx"])


def sgd_step(net, x, label, loss_fn=F.cross_entropy):
    scores = net(x)
    loss = loss_fn(scores, label)
    net.zero_grad()
    loss.backward()
    torch.optim.SGD(net.parameters(), lr=0.1).step()
    return [loss.detach(), scores.detach()]


def weights(trainer):
    return trainer.state_dict(pytorch_format=True)


@both_forms
def test_mnist_mlp_follows_pytorch_as_the_batch_changes(form):
    net = Net(784, 500, 10)
    trainer = make_trainer(net, form=form)
    with torch_ort.strict():
        for rows in 64, 64, 64, 17, 1, 64:
            x, label = torch.rand(rows, 784), torch.randint(10, (rows,))
            assert_close(trainer.train_step(x, label), sgd_step(net, x, label))
    assert_close(weights(trainer), net.state_dict())
    assert (trainer._train_step_info.step, trainer._train_step_info.optimization_step) == (6, 6)


@both_forms
def test_runs_on_the_provider_of_an_ort_device(form, device):
    net = Net()
    trainer = make_trainer(net, form=form, device=device)
    for x, label in batches(4):
        outputs = trainer.train_step(x.to(device), label)
        assert [output.device for output in outputs] == [device] * 2
        assert_close([output.cpu() for output in outputs], sgd_step(net, x, label))


@both_forms
def test_fetches_choose_and_order_the_outputs(form):
    net = Net()
    trainer = make_trainer(net, form=form)
    ((x, label),) = batches(1)
    info = trainer._train_step_info
    info.fetches = ["probability"]
    assert_close(trainer.eval_step(x), net(x))
    assert_close(trainer.train_step(x, label), sgd_step(net, x, label)[1])
    info.fetches = ["probability", "loss"]
    assert_close(trainer.train_step(x, label), sgd_step(net, x, label)[::-1])
    info.fetches = []
    assert_close(trainer.eval_step(x, label), [F.cross_entropy(net(x), label), net(x)])
    with pytest.raises(ValueError, match=r"\['label'\] are missing"):
        trainer.eval_step(x)
    info.fetches = ["logits"]
    with pytest.raises(RuntimeError, match="logits"):
        trainer.eval_step(x)


def test_inputs_come_in_order_by_name_or_in_a_list():
    trainer = make_trainer(Net())
    ((x, label),) = batches(1)
    expected = trainer.eval_step(x, label)
    assert_close(trainer.eval_step([x, label]), expected)
    assert_close(trainer.eval_step(label=label, x=x), expected)
    assert_close(trainer.eval_step(x.numpy(), label=label), expected)
    for args, kwargs in ((x, label, x), {}), ((x, label), {"x": x}), ((x,), {"target": label}):
        with pytest.raises(ValueError, match="inputs"):
            trainer.train_step(*args, **kwargs)


def test_inputs_reach_forward_by_name():
    net = NetWithLoss()
    description = {"inputs": DESCRIPTION["inputs"][::-1], "outputs": [("loss", [], True)]}
    ((x, label),) = batches(1)
    assert_close(ORTTrainer(net, description, optim.SGDConfig()).train_step(label, x), net(x, label)[0])
    description["inputs"][0] = ("target", ["batch"])
    with pytest.raises(ValueError, match="do not fit the model's forward"):
        ORTTrainer(net, description, optim.SGDConfig())


def test_a_sequential_takes_its_input_by_position():
    net = nn.Sequential(nn.Linear(6, 3))
    ((x, label),) = batches(1)
    assert_close(make_trainer(net).train_step(x, label), sgd_step(net, x, label))


def test_the_callers_objects_stay_as_they_were():
    net, description = Net().eval(), copy.deepcopy(DESCRIPTION)
    groups, options = [{"params": ["fc1.bias"], "lambda": 0.1}], {"utils": {"frozen_weights": ["fc2.bias"]}}
    before = copy.deepcopy((net.state_dict(), groups, options))
    config = optim.AdamConfig(groups)
    ORTTrainer(net, description, config, F.cross_entropy, ORTTrainerOptions(options)).train_step(
        *batches(1)[0]
    )
    assert_close(net.state_dict(), before[0], rtol=0, atol=0)
    assert (groups, options, description) == (*before[1:], DESCRIPTION)
    assert not net.training
    assert all(p.requires_grad and p.grad is None for p in net.parameters())


@both_forms
def test_frozen_weights_stay(form):
    net = Net()
    trainer = make_trainer(net, form=form, utils={"frozen_weights": ["fc1.weight"]})
    with pytest.raises(RuntimeError, match="fc3"):
        make_trainer(net, form=form, utils={"frozen_weights": ["fc3.weight"]})
    net.fc1.weight.requires_grad_(False)
    for batch in batches(2):
        assert_close(trainer.train_step(*batch), sgd_step(net, *batch))
    assert_close(weights(trainer), net.state_dict())


@both_forms
def test_batch_norm_keeps_statistics_and_evaluates_with_them(form):
    net = Net(middle=nn.BatchNorm1d(5))
    trainer = make_trainer(net, form=form)
    trainer.load_state_dict(net.state_dict(), strict=False)  # Tracing has moved the statistics.
    for batch in batches(3):
        assert_close(trainer.train_step(*batch), sgd_step(net, *batch))
    trained = weights(trainer)
    assert_close(trained["middle.running_mean"], net.middle.running_mean)
    if form == "module":  # ONNX averages the biased variance.
        assert_close(trained, net.state_dict())
    net.load_state_dict(trained, strict=False)
    assert_close(trainer.eval_step(*batch)[1], net.eval()(batch[0]))
    assert_close(weights(trainer), trained, rtol=0, atol=0)


@both_forms
def test_dropout_follows_the_seed_and_rests_in_evaluation(form):
    net, (batch,) = Net(middle=nn.Dropout(0.5)), batches(1)

    def losses(seed):
        torch.manual_seed(seed)
        trainer = make_trainer(net, optim.SGDConfig(lr=0), form)
        assert_close(trainer.eval_step(*batch)[1], net.eval()(batch[0]))
        return [trainer.train_step(*batch)[0].item() for _ in range(3)]

    assert losses(1) == losses(1) != losses(2)
    assert len(set(losses(1))) == 3


def test_only_the_parameters_of_a_torch_export_train():
    class Scaled(NetWithLoss):
        def __init__(self):
            super().__init__()
            self.temperature = nn.Parameter(torch.tensor(1.5))
            self.register_buffer("shift", torch.randn(6))

        def forward(self, x, label):
            hidden = F.gelu(self.fc1((x + self.shift)[None]))[0] * 0.3 + torch.arange(5.0)
            scores = (self.fc2(hidden) * self.temperature).clamp(-1, 1)
            return F.cross_entropy(scores, label), scores

    net, data = Scaled().eval(), batches(3)
    names = {"input_names": ["x", "label"], "output_names": ["loss", "probability"]}
    model = torch.onnx.export(net, data[0], verbose=False, **names).model_proto
    trainer = ORTTrainer(model, DESCRIPTION, optim.SGDConfig(lr=0.1))
    for x, label in data:
        loss, scores = net(x, label)
        assert_close(trainer.train_step(x, label), [loss, scores])
        net.zero_grad()
        loss.backward()
        torch.optim.SGD(net.parameters(), lr=0.1).step()


def test_tied_weights_are_updated_once():
    net = Net(3, 3, 3)
    net.fc2.weight = net.fc1.weight
    trainer = make_trainer(net)
    for batch in batches(2, inputs=3):
        assert_close(trainer.train_step(*batch), sgd_step(net, *batch))
    assert_close(weights(trainer), net.state_dict())


def test_a_model_may_make_tensors_on_the_cpu():
    class Ramp(nn.Module):
        def forward(self, x):
            scratch = torch.zeros(x.shape)
            scratch += x
            return scratch * x + torch.arange(5.0)

    class_weights = torch.rand(3)

    def loss_fn(scores, label):
        return F.cross_entropy(scores, label, class_weights)

    net = Net(middle=Ramp())
    trainer = ORTTrainer(net, DESCRIPTION, optim.SGDConfig(lr=0.1), loss_fn)
    for batch in batches(2):
        assert_close(trainer.train_step(*batch), sgd_step(net, *batch, loss_fn))


@both_forms
def test_a_bad_batch_changes_nothing(form):
    net = Net()
    trainer = make_trainer(net, form=form)
    for x, label in batches(3):
        for bad in (x, label + 3), (x[:, :4], label):
            with pytest.raises((RuntimeError, IndexError)):
                trainer.train_step(*bad)
        assert_close(trainer.train_step(x, label), sgd_step(net, x, label))
    assert trainer._train_step_info.step == 3


def test_the_loss_must_be_one_number():
    trainer = ORTTrainer(Net(), DESCRIPTION, optim.SGDConfig(), nn.CrossEntropyLoss(reduction="none"))
    with pytest.raises(ValueError, match="must be one number"):
        trainer.train_step(*batches(1)[0])


@both_forms
def test_saved_onnx_has_the_loss_the_present_weights_and_a_dynamic_batch(form, tmp_path):
    trainer = make_trainer(Net(middle=nn.LayerNorm(5)), form=form)
    trainer.train_step(*batches(1)[0])
    trainer.save_as_onnx(tmp_path / "model.onnx")
    model = onnx.load(tmp_path / "model.onnx")
    onnx.checker.check_model(model)
    assert {tensor.name for tensor in model.graph.initializer} == set(weights(trainer))
    ((x, label),) = batches(1, rows=3)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    outputs = session.run(["loss", "probability"], {"x": x.numpy(), "label": label.numpy()})
    assert_close(list(map(torch.as_tensor, outputs)), trainer.eval_step(x, label))
    with pytest.raises(FileNotFoundError, match="absent"):
        trainer.save_as_onnx(tmp_path / "absent" / "model.onnx")


def test_a_module_cannot_be_exported_before_a_step(tmp_path):
    with pytest.raises(RuntimeError, match="first run a step"):
        make_trainer(Net()).save_as_onnx(tmp_path / "model.onnx")


@pytest.mark.parametrize(
    "change",
    [
        {"inputs": []},
        {"inputs": [("x", 6)]},
        {"inputs": [("x", [1.5])]},
        {"inputs": [("x", []), ("x", [])]},
        {"inputs": [("x", [], True)]},
        {"outputs": [("loss", [])]},
        {"outputs": [("a", [], True), ("b", [], True)]},
        {"outputs": [("loss", [], 1)]},
        {"extra": []},
    ],
)
def test_malformed_descriptions(change):
    with pytest.raises(ValueError, match="model_desc"):
        ORTTrainer(Net(), DESCRIPTION | change, optim.SGDConfig(), F.cross_entropy)


def test_an_onnx_model_takes_no_loss_fn():
    with pytest.raises(ValueError, match="no loss_fn"):
        ORTTrainer(exported(Net()), DESCRIPTION, optim.SGDConfig(), F.cross_entropy)


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"devices": {}}, ValueError),
        ({"device": "cpu"}, ValueError),
        ({"device": {"id": "tpu"}}, ValueError),
        ({"batch": {"gradient_accumulation_steps": 0}}, ValueError),
        ({"utils": {"grad_norm_clip": 1}}, ValueError),
        ({"utils": {"frozen_weights": "fc1.bias"}}, ValueError),
        ({"lr_scheduler": 0.1}, ValueError),
        ({"mixed_precision": {"enabled": True}}, NotImplementedError),
        ({"distributed": {"world_size": 2}}, NotImplementedError),
    ],
)
def test_bad_options(options, error):
    with pytest.raises(error, match=next(iter(options))):
        ORTTrainerOptions(options)


def test_tuning_options_are_accepted_and_session_options_warn():
    options = ORTTrainerOptions({"graph_transformer": {"gelu_recompute": True}, "device": {"mem_limit": 1}})
    assert (options.batch.gradient_accumulation_steps, options.utils.grad_norm_clip) == (1, True)
    with pytest.warns(UserWarning, match="session_options is ignored"):
        ORTTrainerOptions({"session_options": onnxruntime.SessionOptions()})


@pytest.mark.skipif("CUDAExecutionProvider" in torch_ort.get_available_providers(), reason="CUDA is present")
def test_without_cuda_the_default_is_the_cpu_and_asking_for_it_fails():
    assert ORTTrainerOptions().device.id == "cpu"
    with pytest.raises(RuntimeError, match="needs CUDAExecutionProvider"):
        make_trainer(Net(), device="cuda:0")


REBINDING = """
import sys, torch, torch_ort
assert "torch_ort.training" not in sys.modules
from trainer_setup import Net, batches, make_trainer
from torch_ort.training import optim

name = "TestExecutionProvider"
torch_ort.register_provider_library(name, torch_ort.testing.provider_library_path())
net, data = Net(), batches(4)
for form in "module", "onnx":
    torch_ort.set_device(0, "CPUExecutionProvider")
    steady, moved = (make_trainer(net, optim.AdamConfig(), form) for _ in range(2))
    expected = [steady.train_step(*batch) for batch in data]
    losses = [moved.train_step(*batch) for batch in data[:2]]
    torch_ort.set_device(0, name, {"quiet": "1"})
    losses += [moved.train_step(*batch) for batch in data[2:]]
    torch.testing.assert_close(losses, expected)
    assert list(torch_ort.get_ort_device_provider_info(moved._device)) == ["CPUExecutionProvider"]

trainer = make_trainer(net, device="ort", provider_options={name: {"device_id": 3}})
assert trainer.train_step(*data[0])[0].device == torch_ort.device(0)
assert torch_ort.get_ort_device_provider_info(trainer._device) == {name: {"quiet": "1", "device_id": "3"}}
"""


def test_cpu_stays_the_cpu_provider_and_options_reach_a_provider(request):
    script = f"import sys; sys.path.append({str(request.path.parent)!r})\n{REBINDING}"
    subprocess.run([sys.executable, "-c", script], cwd=request.config.rootpath, check=True)
