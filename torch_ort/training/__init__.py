"""Three ways to train on ONNX Runtime, with the interfaces of `onnxruntime-training` and `onnxcustom`."""

from . import onnxblock, optim
from .checkpoint import CheckpointError
from .estimator.errors import ConvergenceError, EvaluationError
from .estimator.learning_rate import BaseLearningRate, LearningRateSGD, LearningRateSGDNesterov
from .estimator.loader import OrtDataLoader
from .estimator.loss import add_loss_output, get_train_initializer
from .estimator.optimizer import OrtGradientOptimizer
from .trainer.options import ORTTrainerOptions
from .trainer.step_info import TrainStepInfo
from .trainer.trainer import ORTTrainer

__all__ = [
    "BaseLearningRate",
    "CheckpointError",
    "ConvergenceError",
    "EvaluationError",
    "LearningRateSGD",
    "LearningRateSGDNesterov",
    "ORTTrainer",
    "ORTTrainerOptions",
    "OrtDataLoader",
    "OrtGradientOptimizer",
    "TrainStepInfo",
    "add_loss_output",
    "get_train_initializer",
    "onnxblock",
    "optim",
]
