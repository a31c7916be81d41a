"""Builds training, evaluation and optimizer graphs that run in a stock `onnxruntime.InferenceSession`."""

from . import building_blocks, loss, optim
from .accessor import onnx_model
from .checkpoints import load_checkpoint_to_model, save_checkpoint
from .model import Block, Model, TrainingModel

__all__ = [
    "Block",
    "Model",
    "TrainingModel",
    "building_blocks",
    "load_checkpoint_to_model",
    "loss",
    "onnx_model",
    "optim",
    "save_checkpoint",
]
