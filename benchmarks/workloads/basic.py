"""Standard networks, each on a fixed list of batches."""

import torch
from torch import Tensor, nn
from torch.optim import SGD, AdamW

from benchmarks import models
from benchmarks.jobs import Additions, Batch, Generation, Inference, Job, Training
from benchmarks.workloads.registry import Scale, workload


def _labelled_images(count: int, *shape: int) -> list[Batch]:
    """Bytes and labels that can be learned only in part.

    On pure noise the units die, and on a memorised set the loss reaches zero. Either way the
    optimizer's state sinks into denormal numbers, and those would be what is timed.
    """
    patterns = torch.randint(128, (10, *shape), dtype=torch.uint8)
    classes = torch.randint(10, (16, count))
    images = patterns[classes] + torch.randint(128, (16, count, *shape), dtype=torch.uint8)
    return [
        (batch, torch.where(torch.rand(count) < 0.2, torch.randint(10, (count,)), labels))
        for _ in range(16)
        for batch, labels in zip(images, classes, strict=True)
    ]


def _normalise(images: Tensor, labels: Tensor) -> Batch:
    return (images / 255 - 0.5) / 0.25, labels


def _photos(count: int) -> list[Batch]:
    return [(torch.randn(count, 3, 224, 224),) for _ in range(4)]


def _texts(count: int, shortest: int, longest: int) -> list[Batch]:
    shapes = [(count, length) for length in torch.randint(shortest, longest + 1, (1024,)).tolist()]
    return [(torch.randint(1, models.VOCABULARY, s), torch.ones(s, dtype=torch.int64)) for s in shapes]


@workload("training", "MLP 784-500-10, batch 64, SGD", "mlp")
def mlp_sgd(scale: Scale) -> Job:
    return Training(models.mlp(scale.depth), _labelled_images(64 * scale.batch, 784), SGD, 0.01, _normalise)


@workload("training", "MLP 784-500-10, batch 64, AdamW", "mlp", "adamw")
def mlp_adamw(scale: Scale) -> Job:
    return Training(models.mlp(scale.depth), _labelled_images(64 * scale.batch, 784), AdamW, 1e-3, _normalise)


@workload("training", "Conv net, 32x32, batch 64, SGD", "convolutional")
def convnet_sgd(scale: Scale) -> Job:
    batches = _labelled_images(64 * scale.batch, 3, 32, 32)
    return Training(models.convnet(scale.depth), batches, SGD, 1e-3, _normalise)


def _bert_training(scale: Scale, tokens: int) -> Job:
    count = 8 * scale.batch
    batches: list[Batch] = [(*text, torch.randint(10, (count,))) for text in _texts(count, tokens, tokens)]
    return Training(models.BertClassifier(scale.depth), batches, AdamW, 5e-5, lambda *batch: batch)


@workload("training", "BERT 6x384, 8x64 tokens, AdamW", "adamw", "random")
def bert_adamw(scale: Scale) -> Job:
    return _bert_training(scale, 64)


@workload("training", "BERT 6x384, 8x48 tokens, AdamW", "adamw", "random")
def bert_adamw_48(scale: Scale) -> Job:
    return _bert_training(scale, 48)


@workload("inference", "ResNet-18, 1x3x224x224", "exportable", "convolutional")
def resnet18(scale: Scale) -> Job:
    return Inference(models.resnet18(scale.depth), _photos(scale.batch))


@workload("inference", "MobileNetV2, 1x3x224x224", "exportable", "convolutional")
def mobilenet_v2(scale: Scale) -> Job:
    return Inference(models.mobilenet_v2(scale.depth), _photos(scale.batch))


@workload("inference", "BERT 6x384, 32 tokens", "exportable")
def bert(scale: Scale) -> Job:
    return Inference(models.BertClassifier(scale.depth), _texts(scale.batch, 32, 32))


@workload("inference", "BERT 6x384, 8-200 tokens", "exportable", "varied")
def bert_varied(scale: Scale) -> Job:
    return Inference(models.BertClassifier(scale.depth), _texts(scale.batch, 8, 200))


@workload("inference", "GPT-2 6x384, 16 tokens after 4-48", "varied")
def gpt2_generate(scale: Scale) -> Job:
    return Generation(models.gpt2(scale.depth), _texts(scale.batch, 4, 48), new_tokens=16)


@workload("overhead", "4x4 a + b, 1,000 times", "unread")
def add(scale: Scale) -> Job:
    return Additions(nn.Module(), [(torch.randn(4, 4), torch.randn(4, 4)) for _ in range(4)], count=1000)
