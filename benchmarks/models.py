"""The networks under test, with random weights. `depth` multiplies the number of repeated layers."""

import torch
from torch import Tensor, nn

# transformers takes seconds to import, so only the functions that need it do.

VOCABULARY = 30522


def mlp(depth: int) -> nn.Module:
    layers: list[nn.Module] = []
    for inputs in [784] + [500] * (depth - 1):
        layers += [nn.Linear(inputs, 500), nn.ReLU()]
    return nn.Sequential(*layers, nn.Linear(500, 10))


def _conv_norm(inputs: int, outputs: int, kernel: int, stride: int = 1, groups: int = 1) -> list[nn.Module]:
    conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    return [conv, nn.BatchNorm2d(outputs)]


def convnet(depth: int) -> nn.Module:
    """Two blocks of convolution, batch norm and pooling, for 3x32x32 images."""
    layers: list[nn.Module] = []
    channels = 3
    for width in 32, 64:
        for _ in range(depth):
            layers += [*_conv_norm(channels, width, 3), nn.ReLU()]
            channels = width
        layers.append(nn.MaxPool2d(2))
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(channels * 8 * 8, 10))


class _Residual(nn.Module):
    def __init__(self, body: list[nn.Module], shortcut: list[nn.Module]) -> None:
        super().__init__()
        self.body, self.shortcut = nn.Sequential(*body), nn.Sequential(*shortcut)

    def forward(self, x: Tensor) -> Tensor:
        return self.body(x) + self.shortcut(x)


def calibrated(model: nn.Module, images: Tensor) -> nn.Module:
    """Gives batch norm the statistics of one batch, which are like a trained network's.

    With its initial ones the signal dies out on its way through, and the output is the last bias whatever
    the device computed.
    """
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = 1.0
    with torch.no_grad():
        model(images)
    return model


def _image_classifier(features: list[nn.Module], channels: int) -> nn.Module:
    model = nn.Sequential(*features, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 1000))
    return calibrated(model, torch.randn(2, 3, 128, 128))


def resnet18(depth: int) -> nn.Module:
    layers = [*_conv_norm(3, 64, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)]
    channels = 64
    for width in 64, 128, 256, 512:
        for _ in range(2 * depth):
            stride = 1 if width == channels else 2
            first = [*_conv_norm(channels, width, 3, stride), nn.ReLU(inplace=True)]
            shortcut = [] if stride == 1 else _conv_norm(channels, width, 1, stride)
            layers += [_Residual(first + _conv_norm(width, width, 3), shortcut), nn.ReLU(inplace=True)]
            channels = width
    return _image_classifier(layers, channels)


# Expansion, width, blocks and stride of each stage (Sandler et al. 2018, table 2).
_MOBILENET_STAGES = [
    (1, 16, 1, 1),
    (6, 24, 2, 2),
    (6, 32, 3, 2),
    (6, 64, 4, 2),
    (6, 96, 3, 1),
    (6, 160, 3, 2),
    (6, 320, 1, 1),
]


def mobilenet_v2(depth: int) -> nn.Module:
    layers = [*_conv_norm(3, 32, 3, 2), nn.ReLU6(inplace=True)]
    channels = 32
    for expansion, width, blocks, first_stride in _MOBILENET_STAGES:
        for stride in [first_stride] + [1] * (blocks * depth - 1):
            hidden = channels * expansion
            body = [*_conv_norm(channels, hidden, 1), nn.ReLU6(inplace=True)] if expansion > 1 else []
            body += [*_conv_norm(hidden, hidden, 3, stride, groups=hidden), nn.ReLU6(inplace=True)]
            body += _conv_norm(hidden, width, 1)
            layers += [_Residual(body, [])] if channels == width else body
            channels = width
    return _image_classifier([*layers, *_conv_norm(channels, 1280, 1), nn.ReLU6(inplace=True)], 1280)


class BertClassifier(nn.Module):
    """A 6-layer BERT of width 384, from token ids and their mask to logits."""

    def __init__(self, depth: int) -> None:
        from transformers import BertConfig, BertForSequenceClassification

        super().__init__()
        config = BertConfig(
            vocab_size=VOCABULARY,
            hidden_size=384,
            num_hidden_layers=6 * depth,
            num_attention_heads=12,
            intermediate_size=1536,
        )
        config.num_labels = 10
        self.bert = BertForSequenceClassification(config)

    def forward(self, tokens: Tensor, mask: Tensor) -> Tensor:
        return self.bert(input_ids=tokens, attention_mask=mask).logits


def gpt2(depth: int) -> nn.Module:
    """A 6-layer GPT-2 of width 384."""
    from transformers import GPT2Config, GPT2LMHeadModel

    # At the default range of 0.02 an untrained GPT-2 mostly repeats a token, which would check little.
    return GPT2LMHeadModel(GPT2Config(n_embd=384, n_layer=6 * depth, n_head=6, initializer_range=0.05))
