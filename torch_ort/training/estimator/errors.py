"""The ways in which a fit diverges."""


class ConvergenceError(RuntimeError):
    """The training loss is not finite."""


class EvaluationError(RuntimeError):
    """The validation loss is not finite."""
