import runpy

import peft
import pytest
import tokenizers
import torch
import transformers
from accelerate.state import AcceleratorState
from helpers import ROOT

import torch_ort
from torch_ort.integrations.transformers import Trainer, TrainingArguments

pytestmark = pytest.mark.filterwarnings("ignore:::peft")
TOKENS = torch.randint(32, (16, 6), generator=torch.Generator().manual_seed(0))


@pytest.fixture(autouse=True)
def _new_state():
    yield
    AcceleratorState._reset_state(reset_partial_state=True)


def gpt2(dropout=0.0):
    torch.manual_seed(0)
    sizes = {"vocab_size": 32, "n_positions": 8, "n_embd": 8, "n_layer": 1, "n_head": 2}
    rates = dict.fromkeys(["resid_pdrop", "embd_pdrop", "attn_pdrop"], dropout)
    return transformers.GPT2LMHeadModel(
        transformers.GPT2Config(**sizes, **rates, bos_token_id=0, eos_token_id=0)
    )


def lora(dropout=0.0):
    return peft.get_peft_model(
        gpt2(dropout), peft.LoraConfig(r=2, task_type="CAUSAL_LM", fan_in_fan_out=True)
    )


def fit(model, folder, resume=None, **options):
    """The loss of each step, and the devices and dtypes that the logits had."""
    usual = {"max_steps": 4, "logging_steps": 1, "save_steps": 2, "learning_rate": 0.02, "disable_tqdm": True}
    arguments = TrainingArguments(folder, per_device_train_batch_size=4, **usual | options)
    data = [{"input_ids": row, "labels": row} for row in TOKENS]
    seen = set()
    model.get_output_embeddings().register_forward_hook(lambda _, __, y: seen.add((y.device.type, y.dtype)))
    trainer = Trainer(model, arguments, train_dataset=data, eval_dataset=data[:8])
    trainer.train(resume_from_checkpoint=resume)
    return [entry["loss"] for entry in trainer.state.log_history if "loss" in entry], seen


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
def test_trainer_has_the_cpus_losses(make, options, dtype, tmp_path):
    expected, seen = fit(make(), tmp_path / "cpu", use_cpu=True, **options | {"fp16": False, "bf16": False})
    assert seen == {("cpu", torch.float32)}
    losses, seen = fit(make(), tmp_path / "ort", **options)
    assert seen == {("ort", dtype)}
    assert losses == pytest.approx(expected, rel=max(torch.finfo(dtype).eps, 1e-4))


@pytest.mark.parametrize("make", [gpt2, lora])
def test_resumed_trainer_has_the_losses_of_the_unbroken_one(make, tmp_path):
    expected, _ = fit(make(dropout=0.3), tmp_path)
    losses, _ = fit(make(dropout=0.3), tmp_path, resume=str(tmp_path / "checkpoint-2"))
    assert losses == pytest.approx(expected, rel=1e-6)


def test_missing_adapter_is_named(tmp_path):
    with pytest.raises(ValueError, match="Can't find the adapter 'default'"):
        fit(lora(), tmp_path, resume=str(tmp_path))


def test_adapter_loads_and_merges(tmp_path):
    model = lora()
    fit(model, tmp_path)
    expected = model.eval()(TOKENS.to("ort")).logits
    loaded = peft.PeftModel.from_pretrained(gpt2().to("ort"), tmp_path / "checkpoint-4", torch_device="cpu")
    torch.testing.assert_close(loaded.merge_and_unload()(TOKENS.to("ort")).logits, expected)
    assert not torch.allclose(gpt2()(TOKENS).logits, expected.cpu(), atol=1e-3)


@pytest.mark.parametrize("device_map", [None, "ort", "auto"])
def test_saved_model_loads_onto_the_device(device_map, tmp_path):
    gpt2().to("ort").save_pretrained(tmp_path)
    load = transformers.AutoModelForCausalLM.from_pretrained
    loaded = (load(tmp_path, device_map=device_map) if device_map else load(tmp_path).to("ort")).train()
    assert loaded.lm_head.weight is loaded.transformer.wte.weight
    torch.testing.assert_close(loaded(TOKENS.to("ort")).logits.cpu(), gpt2()(TOKENS).logits)


def test_lora_example(tmp_path, monkeypatch, capsys):
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({w: i for i, w in enumerate(".abcdefg")}, "."))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=words, eos_token=".").save_pretrained(tmp_path)
    gpt2().save_pretrained(tmp_path)
    (tmp_path / "text").write_text("a b c d e f g\nb c d\n")
    options = [f"--model={tmp_path}", f"--text={tmp_path}/text", f"--output={tmp_path}/adapter"]
    monkeypatch.setattr("sys.argv", ["lora.py", *options, "--prompt=a b", "--steps=3"])
    torch_ort.reset_stats()
    runpy.run_path(str(ROOT / "examples" / "lora.py"))["main"]()
    assert "Fallbacks: none" in capsys.readouterr().out
    adapter = peft.load_peft_weights(str(tmp_path / "adapter"), device="cpu")
    assert {bool(weight.any()) for name, weight in adapter.items() if "lora_B" in name} == {True}
