"""Programs as people write them: recurrent, ragged, on graphs, read at every move, or pretrained."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.distributions import Categorical
from torch.optim import SGD, Adam, AdamW

from benchmarks import application_models as models
from benchmarks.application_jobs import Learning, Serving, Source
from benchmarks.jobs import Job
from benchmarks.workloads.registry import Builder, Scale, workload


def _application(group: str, title: str, *traits: str) -> Callable[[Builder], Builder]:
    return workload(group, title, "application", *traits)


def _next_token_loss(logits: Tensor, following: Tensor) -> Tensor:
    return F.cross_entropy(logits.flatten(end_dim=1), following.flatten())


@_application("training", "LSTM 2x200, 20x35 words, SGD")
def lstm_lm(scale: Scale) -> Job:
    def loss(model: Any, source: Source, device: str) -> Tensor:
        text = source.integers(0, models.WORDS, 35 + 1, 20 * scale.batch).to(device)
        return _next_token_loss(model(text[:-1]), text[1:])

    return Learning(models.WordPredictor(scale.depth), loss, partial(SGD, lr=1), largest_gradient_norm=0.25)


@_application("training", "Packed BiGRU, 32x5-68 words, Adam", "varied")
def gru_ragged(scale: Scale) -> Job:
    count = 32 * scale.batch

    def loss(model: Any, source: Source, device: str) -> Tensor:
        lengths = source.integers(5, source.integer(20, 70), count)
        words = source.integers(0, models.WORDS, count, int(lengths.max()))
        logits = model(words.to(device), lengths)
        return F.cross_entropy(logits, source.integers(0, 4, count).to(device))

    return Learning(models.SentenceClassifier(scale.depth), loss, Adam)


@_application("training", "Character GPT 4x128, 12x128 tokens, AdamW", "adamw")
def char_gpt(scale: Scale) -> Job:
    context = 128

    def loss(model: Any, source: Source, device: str) -> Tensor:
        text = source.integers(0, models.CHARACTERS, 12 * scale.batch, context + 1).to(device)
        return _next_token_loss(model(text[:, :-1]), text[:, 1:])

    return Learning(models.CharacterPredictor(scale.depth, context), loss, AdamW, largest_gradient_norm=1.0)


@_application("training", "Narrow ResNet-18, 32x3x96x96, SGD", "convolutional")
def cifar_resnet(scale: Scale) -> Job:
    count = 32 * scale.batch

    def loss(model: Any, source: Source, device: str) -> Tensor:
        images, labels = source.normal(count, 3, 96, 96), source.integers(0, 10, count)
        return model(images.to(device), labels=labels.to(device)).loss

    optimizer = partial(SGD, lr=1e-4, momentum=0.9, weight_decay=5e-4)
    return Learning(models.narrow_resnet(scale.depth), loss, optimizer)


@_application("training", "Policy gradient, 10-59 moves, Adam", "varied")
def policy_gradient(scale: Scale) -> Job:
    def move(model: Any, observation: Tensor) -> Tensor:
        choices = Categorical(logits=model(observation))
        action = choices.logits.argmax()  # A sample would differ between devices.
        surprise = -choices.log_prob(action)
        action.item()  # An environment needs the action before it gives a reward.
        reward = 1
        return surprise * reward

    def loss(model: Any, source: Source, device: str) -> Tensor:
        moves = source.integer(10, 60) * scale.batch
        return torch.stack([move(model, source.normal(8).to(device)) for _ in range(moves)]).mean()

    return Learning(models.policy(scale.depth), loss, partial(Adam, lr=1e-5))


@_application("training", "Graph net, 5,000 nodes, 40,000 edges, Adam")
def graph_net(scale: Scale) -> Job:
    def loss(model: Any, source: Source, device: str) -> Tensor:
        return F.cross_entropy(model()[model.is_labelled], model.labels[model.is_labelled])

    return Learning(models.NodeClassifier(scale.depth, 5000 * scale.batch, 40000 * scale.batch), loss, Adam)


@_application("inference", "Whisper tiny, 12 tokens for 30 s", "fixed depth")
def whisper(scale: Scale) -> Job:
    def transcribe(model: Any, source: Source, device: str) -> Tensor:
        spectrogram = source.normal(scale.batch, 80, 3000).to(device)
        return model.generate(spectrogram, language="en", min_new_tokens=12, max_new_tokens=12)

    return Serving(models.whisper_tiny(), transcribe)


@_application("inference", "MiniLM embeddings, 16x6-94 tokens", "fixed depth", "varied")
def embeddings(scale: Scale) -> Job:
    def embed(model: Any, source: Source, device: str) -> Tensor:
        lengths = source.integers(6, source.integer(16, 96), 16 * scale.batch, 1)
        is_token = torch.arange(int(lengths.max())) < lengths
        tokens = source.integers(1000, 9000, *is_token.shape)
        output = model(input_ids=tokens.to(device), attention_mask=is_token.long().to(device))
        return output.last_hidden_state[:, 0]

    return Serving(models.minilm(), embed)


@_application("inference", "MobileNetV2 of transformers, 1x3x224x224", "fixed depth", "convolutional")
def mobilenet(scale: Scale) -> Job:
    def features(model: Any, source: Source, device: str) -> Tensor:
        return model(source.normal(scale.batch, 3, 224, 224).to(device)).last_hidden_state

    return Serving(models.padding_mobilenet(), features)


_REPLY_TOKENS = 16


def _reply(model: Any, source: Source, device: str, count: int, **options: bool) -> Any:
    prompts = source.integers(100, 9000, count, source.integer(16, 48)).to(device)
    return model.generate(
        prompts, do_sample=False, min_new_tokens=_REPLY_TOKENS, max_new_tokens=_REPLY_TOKENS, **options
    )


@_application("inference", "SmolLM2-135M, 16 tokens after 16-47", "fixed depth", "varied")
def chat_float32(scale: Scale) -> Job:
    def tokens(model: Any, source: Source, device: str) -> Tensor:
        return _reply(model, source, device, scale.batch)[:, -_REPLY_TOKENS:]

    return Serving(models.smollm(torch.float32), tokens)


@_application(
    "inference", "SmolLM2-135M in bfloat16, 16 tokens after 16-47", "fixed depth", "varied", "bfloat16"
)
def chat_bfloat16(scale: Scale) -> Job:
    def first_logits(model: Any, source: Source, device: str) -> Tensor:
        # Rounding decides between close tokens, after which two right replies have nothing in common.
        reply = _reply(model, source, device, scale.batch, return_dict_in_generate=True, output_logits=True)
        reply.sequences.cpu()
        return reply.logits[0]

    return Serving(models.smollm(torch.bfloat16), first_logits)
