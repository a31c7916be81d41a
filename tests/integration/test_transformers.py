import accelerate
import peft
import pytest
import torch
import transformers
from accelerate.state import AcceleratorState
from library_programs import TOKENS, gpt2, lora, losses_in, make_trainer, tokenizer

from torch_ort.integrations import transformers as subclasses

pytestmark = pytest.mark.filterwarnings("ignore:::peft")
either = pytest.mark.parametrize("library", [transformers, subclasses], ids=["stock", "subclasses"])


@pytest.fixture(autouse=True)
def _new_state():
    yield
    AcceleratorState._reset_state(reset_partial_state=True)


def watch(model):
    """Collects the devices and dtypes that the logits have."""
    seen = set()
    model.get_output_embeddings().register_forward_hook(lambda _, __, y: seen.add((y.device.type, y.dtype)))
    return seen


def fit(model, folder, resume=None, library=subclasses, **options):
    """The loss of each step, and the devices and dtypes that the logits had."""
    seen, trainer = watch(model), make_trainer(model, folder, library, **options)
    trainer.train(resume_from_checkpoint=resume)
    return losses_in(trainer), seen


def placed(model, library):
    """The stock classes follow the model, and the subclasses move it."""
    return model.to("ort") if library is transformers else model


@either
@pytest.mark.parametrize(
    ("make", "options", "dtype"),
    [
        (gpt2, {}, torch.float32),
        (gpt2, {"gradient_checkpointing": True, "gradient_accumulation_steps": 2}, torch.float32),
        (lora, {"eval_strategy": "steps", "eval_steps": 2, "load_best_model_at_end": True}, torch.float32),
        (gpt2, {"fp16": True}, torch.float16),
        (gpt2, {"bf16": True}, torch.bfloat16),
    ],
)
def test_trainer_has_the_cpus_losses(library, make, options, dtype, tmp_path):
    in_float32 = options | {"fp16": False, "bf16": False}
    expected, seen = fit(make(), tmp_path / "cpu", library=library, use_cpu=True, **in_float32)
    assert seen == {("cpu", torch.float32)}
    losses, seen = fit(placed(make(), library), tmp_path / "ort", library=library, **options)
    assert seen == {("ort", dtype)}
    assert losses == pytest.approx(expected, rel=max(torch.finfo(dtype).eps, 1e-4))


@either
@pytest.mark.parametrize("make", [gpt2, lora])
def test_resumed_trainer_has_the_losses_in_the_unbroken_one(library, make, tmp_path):
    expected, _ = fit(make(dropout=0.3), tmp_path)
    assert (tmp_path / "checkpoint-2" / "ort_rng_state_0.pth").is_file()
    losses, _ = fit(placed(make(dropout=0.3), library), tmp_path, str(tmp_path / "checkpoint-2"), library)
    assert losses == pytest.approx(expected, rel=1e-6)


def test_stock_trainer_stays_and_resumes_on_the_models_device(device, tmp_path):
    expected, _ = fit(gpt2(dropout=0.3).to(device), tmp_path, library=transformers)
    model = gpt2(dropout=0.3).to(device)
    losses, _ = fit(model, tmp_path, str(tmp_path / "checkpoint-2"), transformers)
    assert losses == pytest.approx(expected, rel=1e-6)
    assert model.device == device


@pytest.mark.parametrize("make", [gpt2, lora])
def test_best_model_is_loaded(make, tmp_path):
    best = {"load_best_model_at_end": True, "greater_is_better": True}  # So that it is not the last.
    trainer = make_trainer(make().to("ort"), tmp_path, eval_strategy="steps", eval_steps=2, **best)
    trainer.train()
    first, last = (entry["eval_loss"] for entry in trainer.state.log_history if "eval_loss" in entry)
    assert trainer.evaluate()["eval_loss"] == pytest.approx(first, rel=1e-6) != last


@pytest.mark.parametrize("devices", [("cpu", "ort"), ("ort", "cpu")])
@pytest.mark.parametrize("share_arguments", [False, True])
def test_trainers_on_two_devices_take_turns(devices, share_arguments, tmp_path):
    first = make_trainer(gpt2().to(devices[0]), tmp_path)
    model, data = gpt2().to(devices[1]), first.train_dataset
    if share_arguments:
        second = transformers.Trainer(model, first.args, train_dataset=data)
    else:
        second = make_trainer(model, tmp_path)
    seen = watch(first.model), watch(second.model)
    first.train(), second.train()
    torch.testing.assert_close(first.predict(data).predictions, second.predict(data).predictions)
    assert first.evaluate(data)["eval_loss"] == pytest.approx(second.evaluate(data)["eval_loss"], rel=1e-5)
    assert seen == tuple({(device, torch.float32)} for device in devices)


def test_trainer_follows_model_init(tmp_path):
    trainer = make_trainer(None, tmp_path, model_init=lambda: gpt2().to("ort"), fp16=True)
    trainer.train()
    assert trainer.model.device.type == "ort"
    assert trainer.accelerator.scaler.is_enabled()
    (on_cpu := make_trainer(None, tmp_path, model_init=lambda: gpt2())).train()
    assert on_cpu.model.device.type == "cpu"
    assert losses_in(trainer) == pytest.approx(losses_in(on_cpu), rel=torch.finfo(torch.float16).eps)


def test_asking_for_cpu_outranks_the_models_device(tmp_path, monkeypatch):
    assert fit(gpt2().to("ort"), tmp_path, library=transformers, use_cpu=True)[1] == {("cpu", torch.float32)}
    monkeypatch.setenv("ACCELERATE_USE_CPU", "true")
    assert fit(gpt2().to("ort"), tmp_path, library=transformers)[1] == {("cpu", torch.float32)}


def test_arguments_are_still_refused(tmp_path):
    with pytest.raises(ValueError, match="doesn't support bf16"):
        make_trainer(gpt2(), tmp_path, bf16=True)
    with pytest.raises(ValueError, match="At most one of fp16 and bf16"):
        transformers.TrainingArguments(tmp_path, bf16=True, fp16=True)


def test_seq2seq_trainer_generates_what_cpu_does(tmp_path):
    def predict(device):
        torch.manual_seed(0)
        sizes = {"vocab_size": 32, "d_model": 8, "d_kv": 4, "d_ff": 8, "num_layers": 1, "num_heads": 2}
        config = transformers.T5Config(**sizes, dropout_rate=0.0, decoder_start_token_id=0)
        model = transformers.T5ForConditionalGeneration(config).to(device)
        options = {"max_steps": 3, "learning_rate": 0.1, "predict_with_generate": True}
        data = [{"input_ids": row, "labels": row} for row in TOKENS]
        arguments = transformers.Seq2SeqTrainingArguments(tmp_path, **options)
        trainer = transformers.Seq2SeqTrainer(model, arguments, train_dataset=data)
        trainer.train()
        result = trainer.predict(data, max_length=5, num_beams=2)
        assert model.device.type == device
        return result

    expected, result = predict("cpu"), predict("ort")
    assert result.predictions.tolist() == expected.predictions.tolist()
    assert result.metrics["test_loss"] == pytest.approx(expected.metrics["test_loss"], rel=1e-4)


def test_missing_adapter_is_named(tmp_path):
    with pytest.raises(ValueError, match="Can't find the adapter 'default'"):
        fit(lora(), tmp_path, resume=str(tmp_path))


def with_adapter(model, folder):
    model.load_adapter(folder, "other")
    model.set_adapter("other")
    return model


ADAPTER_LOADERS = {
    "peft": lambda base, folder: peft.PeftModel.from_pretrained(base, folder),
    "merged": lambda base, folder: peft.PeftModel.from_pretrained(base, folder).merge_and_unload(),
    "through_cpu": lambda base, folder: peft.PeftModel.from_pretrained(base, folder, torch_device="cpu"),
    "through_ort": lambda base, folder: peft.PeftModel.from_pretrained(base, folder, torch_device="ort"),
    "low_memory": lambda base, folder: peft.PeftModel.from_pretrained(base, folder, low_cpu_mem_usage=True),
    "second": lambda base, folder: with_adapter(lora().to("ort"), folder),
    "auto_peft": lambda _, folder: peft.AutoPeftModelForCausalLM.from_pretrained(folder, device_map="ort"),
    "transformers": with_adapter,
    "auto": lambda _, folder: transformers.AutoModelForCausalLM.from_pretrained(folder, device_map="ort"),
}


@pytest.mark.parametrize("load", ADAPTER_LOADERS.values(), ids=ADAPTER_LOADERS)
def test_adapter_loads(load, tmp_path):
    gpt2().save_pretrained(tmp_path / "base")
    base = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "base")
    config = peft.LoraConfig(r=2, task_type="CAUSAL_LM", fan_in_fan_out=True, init_lora_weights=False)
    model = peft.get_peft_model(base, config)
    expected = model(TOKENS).logits
    assert not torch.allclose(gpt2()(TOKENS).logits, expected, atol=1e-3)
    model.to("ort").save_pretrained(tmp_path / "adapter")
    loaded = load(gpt2().to("ort"), str(tmp_path / "adapter"))
    assert {parameter.device.type for parameter in loaded.parameters()} == {"ort"}
    torch.testing.assert_close(loaded(TOKENS.to("ort")).logits.cpu(), expected)


@pytest.mark.parametrize("device_map", [None, "ort", "auto"])
def test_saved_model_loads_onto_the_device(device_map, tmp_path):
    gpt2().to("ort").save_pretrained(tmp_path)
    load = transformers.AutoModelForCausalLM.from_pretrained
    loaded = (load(tmp_path, device_map=device_map) if device_map else load(tmp_path).to("ort")).train()
    assert loaded.lm_head.weight is loaded.transformer.wte.weight
    torch.testing.assert_close(loaded(TOKENS.to("ort")).logits.cpu(), gpt2()(TOKENS).logits)


def test_pretrained_model_with_hub_kernel_layers_switches_modes(tmp_path):
    sizes = {"vocab_size": 32, "hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2}
    transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes, num_hidden_layers=1)).save_pretrained(
        tmp_path
    )
    model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
    assert model.use_kernels
    expected = model(TOKENS).logits
    torch.testing.assert_close(model.to("ort").train().eval()(TOKENS.to("ort")).logits.cpu(), expected)


@pytest.mark.parametrize("way", ["model", "name", "index", "dispatched", "peft"])
def test_pipeline_runs_on_ort(way, device):
    def generate(model, **options):
        pipeline = transformers.pipeline("text-generation", model.eval(), tokenizer=tokenizer(), **options)
        return pipeline("a b c", max_new_tokens=3, do_sample=False), pipeline.device, model.device

    model, options = {
        "model": lambda: (gpt2().to(device), {}),
        "name": lambda: (gpt2(), {"device": str(device)}),
        "index": lambda: (gpt2().to("ort"), {"device": device.index}),
        "dispatched": lambda: (accelerate.dispatch_model(gpt2(), {"": device.index}), {}),
        "peft": lambda: (lora().to(device), {}),
    }[way]()
    assert generate(model, **options) == (generate(gpt2())[0], device, device)


def test_pipeline_moves_to_cpu_when_asked():
    pipeline = transformers.pipeline("text-generation", gpt2().to("ort"), tokenizer=tokenizer(), device="cpu")
    assert pipeline.device.type == pipeline.model.device.type == "cpu"
