"""The known exceptions of the `special` suite: answers that come from how cpu's kernel happens to work."""

from functools import partial

from .compare import NOT_FINITE, NOT_FINITE_ON_CPU
from .known import KnownException
from .results import Status

_accident = partial(KnownException, status=Status.WRONG, suite="special")
_ONLY_ZEROS = "*(zeros must match)"
_NAN_OR_INFINITY = f"*({NOT_FINITE})"
_NORMS = ("cdist", "nn.functional.pdist", "norm", "linalg.vector_norm", "masked.norm")
_OVERFLOWING = (
    *_NORMS,
    *("*group_norm", "native_layer_norm", "linalg.matrix_power", "nn.functional.bilinear"),
    *(
        f"nn.functional.{name}"
        for name in ("linear_cross_entropy", "multi_head_attention_forward", "multi_margin_loss")
    ),
)
_UNSORTED = "Along a dim, `cpu` sorts with `<`, which gives NaN no place"
_SUBNORMAL_WEIGHT = "A subnormal weight is zero here, for speed, which shows beside a huge or infinite value"

ACCIDENTS = [
    *(
        _accident(
            entry,
            reason="On `cpu`, the mean of numbers and an infinity is NaN or infinite, by their order",
            case="*, infinities",
            message="result[[]1]: " + _NAN_OR_INFINITY,
            elements=2,
        )
        for entry in ("var_mean*", "std_mean*", "native_layer_norm", "native_group_norm")
    ),
    *(
        _accident(
            entry,
            reason="`cpu` scales the input and its mean apart, and so subtracts infinity from infinity",
            case="*, infinities",
            message=_NAN_OR_INFINITY,
            elements=30,
        )
        for entry in ("*batch_norm*", "*group_norm", "*instance_norm")
    ),
    *(
        _accident(
            entry,
            reason="`cpu` overflows on the way, and no wider dtype says what is right",
            dtype="float64",
            case="*, extremes",
            message=f"*({message})",
            elements=8,
        )
        for entry in _OVERFLOWING
        for message in (NOT_FINITE, NOT_FINITE_ON_CPU)
    ),
    *(
        _accident(
            entry,
            reason="`cpu` converts a float that no integer holds, which C++ leaves undefined",
            dtype=dtype,
            case="*, extremes",
            elements=count,
        )
        for entry, dtype, count in [
            ("logspace.tensor_overload", "int64", 1),
            ("grid_sampler_3d", "float64", 1),
        ]
    ),
    *(
        _accident(
            entry, reason="For a NaN, `cpu` returns an uninitialized variable", case="*, NaN", elements=5
        )
        for entry in ("special.*chebyshev_*", "special.laguerre_*", "special.legendre_*")
    ),
    _accident(
        "special.*chebyshev_*",
        reason="`cpu` takes a cosine, which misses the polynomial's zeros",
        message=_ONLY_ZEROS,
        bound=1e-5,
    ),
    *(
        _accident(entry, reason="`cpu` rounds the least subnormal number to zero", bound=5e-324)
        for entry in ("log1p", "special.xlog1py")
    ),
    _accident(
        "linalg.pinv.singular",
        reason="Two products cancel, and whether their rounding errors do depends on the processor",
        dtype="float32",
        message=_ONLY_ZEROS,
        bound=1e-7,
    ),
    _accident(
        "special.zeta",
        reason="`cpu`'s terms underflow where their sum does not",
        dtype="float64",
        message=_ONLY_ZEROS,
        bound=1e-12,
    ),
    *(
        _accident(
            entry,
            reason="`cpu`'s powers of the least numbers underflow",
            dtype="float64",
            message=_ONLY_ZEROS,
            bound=5e-308,
        )
        for entry in _NORMS
    ),
    _accident(
        "linspace.tensor_overload",
        reason="Both compute in float64, whose last bit is worth more than 1 here",
        dtype="int64",
        bound=1e-15,
    ),
    _accident(
        "addr",
        reason="Complex factors meet an infinity in another order",
        dtype="complex64",
        case="*, infinities",
        message=_NAN_OR_INFINITY,
        elements=10,
    ),
    _accident("unique", reason=_UNSORTED, case="*, NaN", elements=125),
    _accident("unique", reason=_UNSORTED, case="*, NaN", message="result* has shape *"),
    _accident(
        "unique", reason="0 and -0 are equal, and either may stand for both", message=_ONLY_ZEROS, bound=0
    ),
    _accident(
        "histc",
        reason="A number lies on the edge between two bins",
        dtype="*float16",
        case="*, extremes",
        bound=1,
        elements=2,
    ),
    _accident(
        "nn.functional.multi_head_attention_forward",
        reason="Beside extreme values, one sample is off in its fourth digit",
        dtype="float32",
        case="*, extremes",
        bound=5e-4,
    ),
    _accident(
        "nn.functional.scaled_dot_product_attention",
        reason=_SUBNORMAL_WEIGHT,
        case="*, extremes",
        bound=0.008,
    ),
    _accident(
        "nn.functional.scaled_dot_product_attention",
        reason=_SUBNORMAL_WEIGHT,
        case="*, infinities",
        elements=1,
        message=_NAN_OR_INFINITY,
    ),
    _accident(
        "*_scaled_dot_product_flash_attention_for_cpu",
        reason="With fewer keys than a vector holds, `cpu` takes a row of NaN scores for a masked one",
        case="*, NaN",
        message=_NAN_OR_INFINITY,
        elements=8,
    ),
]
