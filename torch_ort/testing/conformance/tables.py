"""Every entry that is not held to cpu's answer, each with its reason."""

from fnmatch import fnmatchcase

from .accidents import ACCIDENTS
from .known import KnownException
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


_CHUNKED = "nn.functional.linear_cross_entropy.chunked*"
_NO_WIDE_SUMS = "Computes in 16 bits: PyTorch's default `acc_dtype` is float32 only on `cpu` and CUDA"

KNOWN_EXCEPTIONS: list[KnownException] = [
    *ACCIDENTS,
    *(
        KnownException(
            entry,
            Status.WRONG,
            "`cpu` ignores the strides of `out=`",
            "out",
            case="*, out with gaps",
            elements=count,
        )
        for entry, count in [
            ("nn.functional.gelu", 200),
            ("nn.functional.avg_pool3d", 366),
            ("narrow_copy", 100),
        ]
    ),
    KnownException(
        "linalg.lu_solve",
        Status.WRONG,
        "`cpu` makes `out=` a conjugate view, so the same values lie in memory as their conjugates",
        "out",
        "complex64",
        message="the memory of tensor argument *",
        bound=2,
    ),
    KnownException(
        "narrow_copy",
        Status.ERROR,
        "A bad dim raises IndexError, as on CUDA",
        "errors",
        message="IndexError: Dimension out of range *",
    ),
    *(
        KnownException(_CHUNKED, Status.WRONG, _NO_WIDE_SUMS, dtype=dtype, bound=bound)
        for dtype, bound in [("float16", 0.004), ("bfloat16", 0.03)]
    ),
    KnownException(
        _CHUNKED, Status.WRONG, _NO_WIDE_SUMS, "special", "float16", case="*, extremes", elements=2
    ),
    KnownException(
        "nn.functional.linear_cross_entropy",
        Status.WRONG,
        "The gradient magnifies the rounding of a log-probability to 16 bits",
        "gradient",
        "float16",
        bound=5e-5,
    ),
    *(
        KnownException(
            entry, Status.WRONG, "Terms cancel and leave their rounding", suite, "float32", bound=bound
        )
        for entry, suite, bound in [
            ("ldexp", "gradient", 5e-6),
            ("nn.functional.normalize", "gradient", 2e-5),
            ("nn.Transformer", "modules", 2e-5),
        ]
    ),
]


def left_out_reason(entry: str, suite: str) -> str | None:
    if suite == "errors":  # An op's argument checks are defined even where its values are not.
        return None
    return next((reason for pattern, reason in LEFT_OUT.items() if fnmatchcase(entry, pattern)), None)


def excuse(result: Result) -> None:
    """Gives a failed result its reason and limit, if a known exception covers each of its failures."""
    found = [next((k for k in KNOWN_EXCEPTIONS if k.covers(result, f)), None) for f in result.failures]
    covering = [known for known in found if known]
    if covering and len(covering) == len(found):
        result.reason = "; ".join(dict.fromkeys(known.reason for known in covering))
        result.limit = "; ".join(dict.fromkeys(known.limit for known in covering))
