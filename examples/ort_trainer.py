"""Train a 784-500-10 network on MNIST with ORTTrainer."""

import argparse

import mnist_data
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader

from torch_ort.training import ORTTrainer, ORTTrainerOptions, optim

DESCRIPTION = {
    "inputs": [("image", ["batch", 784]), ("label", ["batch"])],
    "outputs": [("loss", [], True), ("probability", ["batch", 10])],
}


class Net(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.hidden, self.output = nn.Linear(784, 500), nn.Linear(500, 10)

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        return F.log_softmax(self.output(F.relu(self.hidden(image))), dim=1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=5, help="passes over the data (%(default)s)")
    parser.add_argument("--device", default="cpu", help="cpu, cuda[:N] or ort[:N] (%(default)s)")
    parser.add_argument("--save", metavar="PATH", help="write the trained model and its loss as ONNX")
    args = parser.parse_args()

    torch.manual_seed(1)
    train_data, test_data = (split.dataset() for split in mnist_data.load())
    test_images, test_labels = test_data.tensors
    options = ORTTrainerOptions({"device": {"id": args.device}})
    trainer = ORTTrainer(Net(), DESCRIPTION, optim.SGDConfig(lr=0.1), F.nll_loss, options)

    for epoch in range(1, args.epochs + 1):
        trainer._train_step_info.fetches = ["loss"]
        losses = [trainer.train_step(batch).item() for batch in DataLoader(train_data, 64, shuffle=True)]
        # With only the prediction fetched, no label is needed.
        trainer._train_step_info.fetches = ["probability"]
        accuracy = (trainer.eval_step(test_images).argmax(dim=1).cpu() == test_labels).float().mean()
        print(f"epoch {epoch}  loss {sum(losses) / len(losses):.4f}  accuracy {accuracy:.2%}")
    if args.save:
        trainer.save_as_onnx(args.save)


if __name__ == "__main__":
    main()
