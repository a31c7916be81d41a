"""Small programs written for the libraries alone. This file never imports torch_ort."""

import contextlib
import io
import sys
from pathlib import Path
from unittest import mock

import peft
import tokenizers
import torch
import torch.nn.functional as F
import transformers
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

TOKENS = torch.randint(32, (16, 6), generator=torch.Generator().manual_seed(0))
WORDS = ".abcdefghijklmnopqrstuvwxyz01234"
EXAMPLE = Path(__file__).parents[2] / "examples" / "lora.py"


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


def tokenizer():
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({w: i for i, w in enumerate(WORDS)}, "."))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=words, eos_token=".", pad_token=".")


def make_trainer(model, folder, library=transformers, model_init=None, **options):
    usual = {"max_steps": 4, "logging_steps": 1, "save_steps": 2, "learning_rate": 0.02, "disable_tqdm": True}
    arguments = library.TrainingArguments(folder, per_device_train_batch_size=4, **usual | options)
    data = [{"input_ids": row, "labels": row} for row in TOKENS]
    return library.Trainer(model, arguments, train_dataset=data, eval_dataset=data[:8], model_init=model_init)


def losses_in(trainer):
    return [
        entry[key] for entry in trainer.state.log_history for key in ("loss", "eval_loss") if key in entry
    ]


def mlp():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(6, 16), nn.ReLU(), nn.Linear(16, 4))


def loader():
    return DataLoader(TensorDataset(TOKENS / 32, TOKENS[:, 0] % 4), batch_size=4)


def classifier(package=None):
    import lightning

    class Classifier((package or lightning).LightningModule):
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

        validation_step = training_step

        def configure_optimizers(self):
            return torch.optim.AdamW(self.parameters(), lr=0.01)

    return Classifier()


def lightning_fit(model=None, epochs=1, resume=None, package=None, **options):
    import lightning

    quiet = dict.fromkeys(
        ["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False
    )
    trainer = (package or lightning).Trainer(max_epochs=epochs, gradient_clip_val=0.5, **quiet, **options)
    trainer.fit(model := model or classifier(package), loader(), ckpt_path=resume)
    return trainer, model


def saved_bert(folder, architecture):
    torch.manual_seed(0)
    sizes = {"vocab_size": 32, "hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2}
    rates = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0, "initializer_range": 0.5}
    config = transformers.BertConfig(**sizes, **rates, num_hidden_layers=1, num_labels=1)
    architecture(config).save_pretrained(folder / "bert")
    tokenizer().save_pretrained(folder / "bert")
    return str(folder / "bert")


# Each program takes a device and a folder. It returns its numbers, their device, and any text.

PAIRS = [[" ".join(WORDS[i] for i in half) for half in row.view(2, 3)] for row in TOKENS]
SCORES = (TOKENS[:, 0] / 32).tolist()


def trainer(device, folder, **options):
    trainer = make_trainer(gpt2(dropout=0.3).to(device), folder, **options)
    trainer.train()
    trainer.evaluate()
    assert trainer.model.device.type == next(iter(trainer.get_train_dataloader()))["labels"].device.type
    return losses_in(trainer), trainer.model.device.type


def trainer_told_to_use_cpu(device, folder):
    return trainer(device, folder, use_cpu=True, bf16=True)


def pretrained_model_with_adapter(device, folder):
    gpt2().save_pretrained(folder / "base")
    adapted = lora()
    make_trainer(adapted, folder).train()
    adapted.save_pretrained(folder / "adapter")
    base = transformers.AutoModelForCausalLM.from_pretrained(folder / "base").to(device).train()
    logits = peft.PeftModel.from_pretrained(base, folder / "adapter")(TOKENS.to(device)).logits
    return logits[0].flatten().tolist(), logits.device.type


def pipeline(device, folder):
    extract = transformers.pipeline("feature-extraction", gpt2().eval().to(device), tokenizer=tokenizer())
    return extract("a b c")[0][-1], extract.model.device.type


def lightning_trainer(device, folder):
    _, model = lightning_fit(classifier().to(device))
    ((seen, _),) = model.seen
    return model.losses, seen.type


def sentence_fit(device, folder):
    from sentence_transformers import InputExample, SentenceTransformer
    from sentence_transformers.sentence_transformer.losses import CosineSimilarityLoss

    model = SentenceTransformer(saved_bert(folder, transformers.BertModel), device=device)
    examples = [InputExample(texts=pair, label=score) for pair, score in zip(PAIRS, SCORES, strict=True)]
    objective = DataLoader(examples, batch_size=4), CosineSimilarityLoss(model)
    with contextlib.chdir(folder):
        model.fit([objective], warmup_steps=0, optimizer_params={"lr": 0.01}, show_progress_bar=False)
    return model.encode("a b c").tolist(), model.device.type


def sentence_trainer(device, folder):
    import sentence_transformers as st

    model = st.SentenceTransformer(saved_bert(folder, transformers.BertModel)).to(device)
    return _train_on_pairs(
        model, st.SentenceTransformerTrainer, st.SentenceTransformerTrainingArguments, folder
    )


def cross_encoder_trainer(device, folder):
    import sentence_transformers as st

    model = st.CrossEncoder(saved_bert(folder, transformers.BertForSequenceClassification), device=device)
    losses, device = _train_on_pairs(model, st.CrossEncoderTrainer, st.CrossEncoderTrainingArguments, folder)
    return losses + model.predict(PAIRS).tolist(), device


def _train_on_pairs(model, trainer_class, arguments_class, folder):
    from datasets import Dataset

    first, second = zip(*PAIRS, strict=True)
    data = Dataset.from_dict({"first": first, "second": second, "score": SCORES})
    options = {"max_steps": 3, "logging_steps": 1, "learning_rate": 0.01, "disable_tqdm": True}
    trainer = trainer_class(model, arguments_class(str(folder), **options), data, data)
    trainer.train()
    trainer.evaluate()
    return losses_in(trainer), model.device.type


def example(device, folder, *flags):
    """examples/lora.py, less its import: whoever calls this has imported torch_ort or has not."""
    exec(EXAMPLE.read_text().replace("import torch_ort", ""), script := {"__name__": "lora"})
    (folder / "text").write_text("Beautiful is better than ugly.\nFlat is better than nested.\n" * 3)
    options = [
        f"--device={device}",
        f"--output={folder}",
        f"--text={folder}/text",
        "--steps=4",
        "--no-dropout",
    ]
    command_line = mock.patch.object(sys, "argv", ["lora.py", *options, *flags])
    with command_line, contextlib.redirect_stdout(io.StringIO()) as output:
        trainer = script["main"]()
    texts = [line for line in output.getvalue().splitlines() if line.startswith(("before:", "after:"))]
    return losses_in(trainer), trainer.model.device.type, *texts
