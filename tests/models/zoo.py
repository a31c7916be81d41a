"""Tiny models with no dropout. Each builder returns a model and a function from it and a device to a loss."""

import torch
import torch.nn.functional as F
import transformers
from torch import nn


def classifier(model, x, classes, pick=lambda y: y):
    labels = torch.randint(classes, pick(model(x)).select(1, 0).shape)
    return model, lambda m, d: F.cross_entropy(pick(m(x.to(d))), labels.to(d))


def conv_block(a, b):
    return nn.Sequential(nn.Conv2d(a, b, 3, padding=1, bias=False), nn.BatchNorm2d(b), nn.ReLU())


def conv_net():
    layers = conv_block(3, 8), nn.MaxPool2d(2), conv_block(8, 16), nn.AvgPool2d(2)
    return classifier(nn.Sequential(*layers, nn.Flatten(), nn.Linear(144, 5)), torch.randn(6, 3, 12, 12), 5)


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.down, self.middle, self.merge = conv_block(2, 4), conv_block(4, 8), conv_block(16, 4)
        self.up, self.norm, self.head = nn.ConvTranspose2d(8, 4, 2, 2), nn.GroupNorm(2, 4), nn.Conv2d(4, 3, 1)

    def forward(self, x):
        skip = self.down(x)
        low = self.middle(F.max_pool2d(skip, 2))
        smooth = F.interpolate(low, scale_factor=2, mode="bilinear")
        return self.head(self.norm(self.merge(torch.cat([skip, self.up(low), smooth], 1))))


def u_net():
    return classifier(UNet(), torch.randn(3, 2, 8, 8), 3)


def recurrent(kind):
    model = kind(4, 6, num_layers=2, bidirectional=True, batch_first=True)
    return classifier(model, torch.randn(3, 5, 4), 12, lambda y: y[0][:, -1])


def transformer():
    model = nn.Transformer(16, 2, 2, 2, 24, dropout=0.0, batch_first=True)
    source, target, wanted = torch.randn(3, 6, 16), torch.randn(3, 4, 16), torch.randn(3, 4, 16)
    padding = torch.arange(6) >= torch.tensor([[6], [4], [2]])

    def loss(m, d):
        masks = {"tgt_mask": m.generate_square_subsequent_mask(4, d), "src_key_padding_mask": padding.to(d)}
        return F.mse_loss(m(source.to(d), target.to(d), **masks), wanted.to(d))

    return model, loss


def pretrainable(name, head, inputs, **settings):
    config = getattr(transformers, name + "Config")(**settings)
    for key, value in config.to_dict().items():
        if "drop" in key and isinstance(value, float):
            setattr(config, key, 0.0)
    model = getattr(transformers, name + head)(config)
    return model, lambda m, d: m(**{key: x.to(d) for key, x in inputs.items()}).loss


def text():
    tokens = torch.randint(3, 50, (2, 7))
    return {
        "input_ids": tokens,
        "labels": tokens,
        "attention_mask": (torch.arange(7) < torch.tensor([[7], [5]])).long(),
    }


def images(size=32):
    return {"pixel_values": torch.randn(4, 3, size, size), "labels": torch.tensor([0, 1, 1, 0])}


SMALL = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 24}
TOKENS = {"vocab_size": 50, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
WHISPER = {
    f"{side}_{key}": n
    for side in ("encoder", "decoder")
    for key, n in [("layers", 1), ("attention_heads", 2), ("ffn_dim", 24)]
}
SEQ2SEQ = {"d_model": 16, "decoder_start_token_id": 1, **TOKENS}
CLASSIFY = "ForImageClassification"

MODELS = {
    "conv_net": conv_net,
    "u_net": u_net,
    "lstm": lambda: recurrent(nn.LSTM),
    "gru": lambda: recurrent(nn.GRU),
    "transformer": transformer,
    "bert": lambda: pretrainable("Bert", "ForMaskedLM", text(), **SMALL, **TOKENS),
    "gpt2": lambda: pretrainable("GPT2", "LMHeadModel", text(), n_embd=16, n_layer=2, n_head=2, **TOKENS),
    "llama": lambda: pretrainable("Llama", "ForCausalLM", text(), num_key_value_heads=1, **SMALL, **TOKENS),
    "t5": lambda: pretrainable(
        "T5", "ForConditionalGeneration", text(), d_kv=8, d_ff=24, num_layers=2, num_heads=2, **SEQ2SEQ
    ),
    "vit": lambda: pretrainable("ViT", CLASSIFY, images(), image_size=32, patch_size=8, **SMALL),
    "resnet": lambda: pretrainable(
        "ResNet", CLASSIFY, images(), embedding_size=8, hidden_sizes=[16, 32], depths=[1, 1]
    ),
    "mobilenet_v2": lambda: pretrainable(
        "MobileNetV2", CLASSIFY, images(64), depth_multiplier=0.25, finegrained_output=False
    ),
    "whisper": lambda: pretrainable(
        "Whisper",
        "ForConditionalGeneration",
        {"input_features": torch.randn(2, 8, 20), "labels": text()["labels"]},
        num_mel_bins=8,
        max_source_positions=10,
        **WHISPER,
        **SEQ2SEQ,
    ),
}
