"""Kernels that run all steps of a recurrent layer."""

from ...passes.draft import Draft
from ...primitives.recurrence import CELLS, Recurrence, RecurrenceGradients
from .kernels import Results, kernel, takes


def _attributes(p: Recurrence | RecurrenceGradients) -> dict[str, int]:
    return {
        "cell": list(CELLS).index(p.cell),
        "directions": len(p.weights),
        "is_packed": int(p.batch_sizes is not None),
    }


@takes(Recurrence)
def recurrence(graph: Draft, p: Recurrence) -> Results:
    flags = {"has_biases": int(bool(p.biases)), "saves": int(p.saves)}
    return kernel("Recurrence", p.operands, p.results(), **_attributes(p), **flags)


@takes(RecurrenceGradients)
def recurrence_gradients(graph: Draft, p: RecurrenceGradients) -> Results:
    flags = {"has_grad_output": int(p.grad_output is not None)}
    return kernel("RecurrenceBackward", p.operands, p.results(), **_attributes(p), **flags)
