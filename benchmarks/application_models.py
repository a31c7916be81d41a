"""The networks of the applications. `depth` multiplies the number of repeated layers."""

import torch
from torch import Tensor, nn

from benchmarks.models import calibrated

# transformers takes seconds to import, so only the functions that need it do.

WORDS, CHARACTERS = 2000, 65


class WordPredictor(nn.Module):
    """An LSTM, from words (time first) to the logits of the next ones."""

    def __init__(self, depth: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(WORDS, 200)
        self.lstm = nn.LSTM(200, 200, num_layers=2 * depth)
        self.head = nn.Linear(200, WORDS)

    def forward(self, words: Tensor) -> Tensor:
        states, _ = self.lstm(self.embedding(words))
        return self.head(states)


class SentenceClassifier(nn.Module):
    """A bidirectional GRU, from padded words and their lengths (on the host) to four logits."""

    def __init__(self, depth: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(WORDS, 96)
        self.gru = nn.GRU(96, 128, num_layers=depth, batch_first=True, bidirectional=True)
        self.head = nn.Linear(2 * 128, 4)

    def forward(self, words: Tensor, lengths: Tensor) -> Tensor:
        vectors = self.embedding(words)
        sentences = nn.utils.rnn.pack_padded_sequence(
            vectors, lengths, batch_first=True, enforce_sorted=False
        )
        _, final_states = self.gru(sentences)
        return self.head(torch.cat(final_states.unbind()[-2:], dim=1))


class CharacterPredictor(nn.Module):
    """A causal transformer of PyTorch's own layers, from `context` characters to the logits of the next."""

    def __init__(self, depth: int, context: int) -> None:
        super().__init__()
        block = nn.TransformerEncoderLayer(
            128,
            nhead=4,
            dim_feedforward=512,
            dropout=0.0,
            activation="gelu",
            batch_first=True,
            norm_first=True,
        )
        self.embedding = nn.Embedding(CHARACTERS, 128)
        self.blocks = nn.TransformerEncoder(block, 4 * depth, enable_nested_tensor=False)
        self.head = nn.Linear(128, CHARACTERS)
        self.future = nn.Buffer(nn.Transformer.generate_square_subsequent_mask(context))

    def forward(self, characters: Tensor) -> Tensor:
        return self.head(self.blocks(self.embedding(characters), mask=self.future, is_causal=True))


def policy(depth: int) -> nn.Module:
    """From an observation of eight numbers to the logits of four actions."""
    layers: list[nn.Module] = []
    for inputs in [8] + [64] * (2 * depth - 1):
        layers += [nn.Linear(inputs, 64), nn.Tanh()]
    return nn.Sequential(*layers, nn.Linear(64, 4))


class NodeClassifier(nn.Module):
    """Passes messages over a random graph, which it holds. Three nodes in ten are labelled."""

    def __init__(self, depth: int, nodes: int, edges: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(inputs, 64) for inputs in [256] + [64] * (2 * depth - 1))
        self.head = nn.Linear(64, 7)
        self.features = nn.Buffer(torch.randn(nodes, 256))
        self.senders = nn.Buffer(torch.randint(nodes, (edges,)))
        self.receivers = nn.Buffer(torch.randint(nodes, (edges,)))
        self.labels = nn.Buffer(torch.randint(7, (nodes,)))
        self.is_labelled = nn.Buffer(torch.rand(nodes) < 0.3)

    def forward(self) -> Tensor:
        states = self.features
        for layer in self.layers:
            projected = layer(states)
            sent = projected.index_select(0, self.senders) * 0.1
            destinations = self.receivers.unsqueeze(1).expand_as(sent)
            states = torch.zeros_like(projected).scatter_add_(0, destinations, sent).relu()
        return self.head(states)


def narrow_resnet(depth: int) -> nn.Module:
    """transformers' ResNet-18 at half its width, for ten classes."""
    from transformers import ResNetConfig, ResNetForImageClassification

    widths = [32, 64, 128, 256]
    config = ResNetConfig(
        embedding_size=widths[0], hidden_sizes=widths, depths=[2 * depth for _ in widths], layer_type="basic"
    )
    config.num_labels = 10
    return ResNetForImageClassification(config)


def padding_mobilenet() -> nn.Module:
    """transformers' MobileNetV2, in which padding is an op of its own before each convolution."""
    from transformers import MobileNetV2Config, MobileNetV2Model

    return calibrated(MobileNetV2Model(MobileNetV2Config()), torch.randn(4, 3, 224, 224))


def whisper_tiny() -> nn.Module:
    from transformers import AutoModelForSpeechSeq2Seq

    return AutoModelForSpeechSeq2Seq.from_pretrained("openai/whisper-tiny", dtype=torch.float32)


def minilm() -> nn.Module:
    from transformers import AutoModel

    return AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2", dtype=torch.float32)


def smollm(dtype: torch.dtype) -> nn.Module:
    from transformers import AutoModelForCausalLM

    return AutoModelForCausalLM.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct", dtype=dtype)
