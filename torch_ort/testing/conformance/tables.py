"""Every entry that is not held to cpu's answer, each with its reason."""

from fnmatch import fnmatchcase
from typing import NamedTuple

from .results import Result, Status

_UNINITIALIZED = "Returns uninitialized memory"
_RANDOM = "Random: a device has its own stream of numbers"

LEFT_OUT = {
    "empty": _UNINITIALIZED,
    "empty_like": _UNINITIALIZED,
    "empty_permuted": _UNINITIALIZED,
    "empty_strided": _UNINITIALIZED,
    "new_empty": _UNINITIALIZED,
    "new_empty_strided": _UNINITIALIZED,
    "bernoulli": _RANDOM,
    "cauchy": _RANDOM,
    "exponential": _RANDOM,
    "geometric": _RANDOM,
    "log_normal": _RANDOM,
    "multinomial": _RANDOM,
    "normal*": _RANDOM,
    "rand_like": _RANDOM,
    "randint*": _RANDOM,
    "randn*": _RANDOM,
    "uniform": _RANDOM,
    "nn.functional.dropout*": _RANDOM,
    "nn.functional.alpha_dropout": _RANDOM,
    "nn.functional.feature_alpha_dropout.with_train": _RANDOM,
    "pca_lowrank": "Projects onto a random matrix",
    "svd_lowrank": "Projects onto a random matrix",
    "broadcast_shapes": "Involves no tensor",
    "jiterator_*": "Compiles CUDA source, and does not run on cpu",
}


class KnownException(NamedTuple):
    """A failure that lowers the published rate but does not fail the run. Names are fnmatch patterns."""

    entry: str
    status: Status
    reason: str
    suite: str = "*"
    dtype: str = "*"
    message: str = "*"
    """What every failure of the entry must say."""


KNOWN_EXCEPTIONS: list[KnownException] = [
    *(
        KnownException(entry, Status.ERROR, "The device refuses sparse tensors")
        for entry in ("to_sparse", "sparse.*", "SparseAdam")
    ),
    *(
        KnownException(entry, Status.WRONG, "Accepts an `out=` that overlaps an input or itself", "errors")
        for entry in ("cat", "gather", "index_select", "masked_select", "take")
    ),
    KnownException("nn.functional.gelu", Status.WRONG, "`cpu` ignores the strides of `out=`", suite="out"),
    KnownException("nn.functional.avg_pool3d", Status.WRONG, "`cpu` ignores the strides of `out=`", "out"),
    KnownException(
        "nn.functional.linear_cross_entropy.chunked*",
        Status.WRONG,
        "Rounds more: PyTorch's default `acc_dtype` is float32 only on `cpu` and CUDA",
        dtype="*float16",
    ),
    KnownException("narrow_copy", Status.WRONG, "`cpu` ignores the strides of `out=`", suite="out"),
    KnownException("narrow_copy", Status.ERROR, "A bad dim raises IndexError, as on CUDA", "errors"),
    KnownException("kthvalue", Status.WRONG, "Accepts an `out=` that overlaps the input", suite="errors"),
    *(
        KnownException(
            entry,
            Status.WRONG,
            "In one sample, terms cancel and leave their rounding",
            suite,
            "float32",
            size,
        )
        for entry, suite, size in [
            ("ldexp", "gradient", "* by up to 0.0004*"),
            ("nn.functional.normalize", "gradient", "* by up to 1.??e-05 *"),
            ("nn.Transformer", "modules", "* by up to 1.??e-05 *"),
        ]
    ),
]


def left_out_reason(entry: str, suite: str) -> str | None:
    if suite == "errors":  # An op's argument checks are defined even where its values are not.
        return None
    return next((reason for pattern, reason in LEFT_OUT.items() if fnmatchcase(entry, pattern)), None)


def known_reason(result: Result) -> str | None:
    for known in KNOWN_EXCEPTIONS:
        pairs = [(result.entry, known.entry), (result.suite, known.suite), (result.dtype, known.dtype)]
        pairs += [(failure.message, known.message) for failure in result.failures]
        if result.status == known.status and all(fnmatchcase(*pair) for pair in pairs):
            return known.reason
    return None
