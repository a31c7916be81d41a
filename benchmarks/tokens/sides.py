"""The ways to reply to a prompt. Each imports what it alone needs, so that no other's memory shows it."""

import json
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

WEIGHTS = ("float32", "bfloat16", "float16", "int8", "int4")
QUANTIZED = ("int8", "int4")
SIDES = {"cpu": "cpu", "ort": "ort", "ort_compiled": "ort, compiled", "genai": "onnxruntime-genai"}
GENAI_PRECISIONS = {"float32": "fp32", "int8": "int8", "int4": "int4"}

# From prompts, and a function to call as each token arrives, to the new tokens and the logits of the first.
Reply = Callable[[Tensor, Callable[[], None]], tuple[Tensor, Tensor | None]]


@dataclass(frozen=True)
class Task:
    model: str
    prompt: int
    tokens: int
    batch: int
    beams: int
    threads: int

    def prompts(self) -> Tensor:
        """Each after the first is shorter, and padded with zeros on its left."""
        shape, source = (self.batch, self.prompt), torch.Generator().manual_seed(0)
        padding = torch.arange(self.batch)[:, None] * self.prompt // (2 * self.batch)
        return torch.randint(100, 9000, shape, generator=source) * (torch.arange(self.prompt) >= padding)


def load(task: Task, weights: str) -> Any:
    from transformers import AutoModelForCausalLM

    if weights not in QUANTIZED:
        return AutoModelForCausalLM.from_pretrained(task.model, dtype=weights)
    from torchao.quantization import Int8WeightOnlyConfig, IntxWeightOnlyConfig, PerGroup, quantize_

    model = AutoModelForCausalLM.from_pretrained(task.model, dtype="float32")
    four_bits = IntxWeightOnlyConfig(torch.int4, PerGroup(32))
    quantize_(model, four_bits if weights == "int4" else Int8WeightOnlyConfig())
    return model


def with_transformers(task: Task, weights: str, side: str) -> Reply:
    device = "cpu"
    if side != "cpu":
        import torch_ort

        device = str(torch_ort.device())
    model = load(task, weights).to(device)
    if side == "ort_compiled":
        model.generation_config.cache_implementation = "static"
        model.forward = torch.compile(model.forward, backend="ort")

    def reply(prompts: Tensor, tick: Callable[[], None]) -> tuple[Tensor, Tensor]:
        first_logits = []

        def keep_first(tokens: Tensor, logits: Tensor) -> Tensor:
            if not first_logits:
                first_logits.append(logits.cpu())
            return logits

        def arrive(tokens: Tensor, *_: Any) -> bool:
            tokens.cpu()
            tick()
            return False

        tokens = model.generate(
            prompts.to(device),
            attention_mask=(prompts != 0).long().to(device),
            do_sample=False,
            num_beams=task.beams,
            min_new_tokens=task.tokens,
            max_new_tokens=task.tokens,
            pad_token_id=0,
            logits_processor=[keep_first],
            stopping_criteria=[arrive],
        )
        return tokens[:, task.prompt :].cpu(), first_logits[0]

    return reply


def with_genai(task: Task, weights: str, folder: Path) -> Reply:
    """It has a quantizer of its own, and by default rounds the activations of such a model to 8 bits."""
    import onnxruntime_genai as genai

    if not (folder / "genai_config.json").exists():
        from huggingface_hub import constants

        options = ["-m", task.model, "-o", str(folder), "-p", GENAI_PRECISIONS[weights], "-e", "cpu"]
        options += ["-c", constants.HF_HUB_CACHE, "--extra_options", "hf_token=false", "hf_remote=false"]
        subprocess.run([sys.executable, "-m", "onnxruntime_genai.models.builder", *options], check=True)
    config = genai.Config(str(folder))
    decoder = {"session_options": {"intra_op_num_threads": task.threads}}
    config.overlay(json.dumps({"model": {"pad_token_id": 0, "decoder": decoder}}))
    model = genai.Model(config)

    def reply(prompts: Tensor, tick: Callable[[], None]) -> tuple[Tensor, None]:
        settings, length = genai.GeneratorParams(model), task.prompt + task.tokens
        settings.set_search_options(
            do_sample=False, min_length=length, max_length=length, batch_size=task.batch, num_beams=task.beams
        )
        generator = genai.Generator(model, settings)
        generator.append_tokens(prompts.int().numpy())
        for _ in range(task.tokens):
            generator.generate_next_token()
            tick()
        return torch.tensor(
            [generator.get_sequence(i)[task.prompt :].tolist() for i in range(task.batch)]
        ), None

    return reply
