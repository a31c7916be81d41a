"""The known exceptions of the `special` suite: answers that come from how cpu's kernel happens to work."""

from functools import partial

from .compare import NOT_FINITE, NOT_FINITE_ON_CPU
from .known import KnownException
from .results import Status

_accident = partial(KnownException, status=Status.WRONG, suite="special")
_ONLY_ZEROS = "*(zeros must match)"
_NAN_OR_INFINITY = f"*({NOT_FINITE})"

ACCIDENTS = [
    *(
        _accident(
            entry,
            reason="On `cpu`, the mean of numbers and an infinity is NaN or infinite, by their order",
            case="*, infinities",
            message="result[[]1]: " + _NAN_OR_INFINITY,
        )
        for entry in ("var_mean*", "std_mean*", "native_layer_norm", "native_group_norm")
    ),
    *(
        _accident(
            entry,
            reason="`cpu` scales the input and its mean apart, and so subtracts infinity from infinity",
            case="*, infinities",
            message=_NAN_OR_INFINITY,
        )
        for entry in ("*batch_norm*", "*group_norm", "*instance_norm")
    ),
    *(
        _accident(
            "*",
            reason="`cpu` overflows on the way, and no wider dtype says what is right",
            dtype="float64",
            case="*, extremes",
            message=f"*({message})",
        )
        for message in (NOT_FINITE, NOT_FINITE_ON_CPU)
    ),
    *(
        _accident(
            entry,
            reason="`cpu` converts a float that no integer holds, which C++ leaves undefined",
            dtype=dtype,
            case="*, extremes",
        )
        for entry, dtype in [
            ("logspace.tensor_overload", "int64"),
            ("grid_sampler_3d", "float64"),
            ("nn.functional.grid_sample", "float64"),
        ]
    ),
    *(
        _accident(entry, reason="For a NaN, `cpu` returns an uninitialized variable", case="*, NaN")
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
        "special.zeta",
        reason="`cpu`'s terms underflow where their sum does not",
        dtype="float64",
        message=_ONLY_ZEROS,
        bound=1e-12,
    ),
    *(
        _accident(
            entry,
            reason="Whether a product overflows or underflows on the way depends on its order",
            dtype="float64",
            case="*, extremes",
        )
        for entry in ("prod", "cumprod", "masked.*prod")
    ),
    _accident(
        "linspace.tensor_overload",
        reason="Both compute in float64, whose last bit is worth more than 1 here",
        dtype="int64",
        bound=1e-15,
    ),
    _accident("unique", reason="Along a dim, `cpu` sorts with `<`, which gives NaN no place", case="*, NaN"),
    _accident(
        "nn.functional.scaled_dot_product_attention",
        reason="A subnormal weight is zero here, for speed, and so makes NaN of an infinite value",
        case="*, infinities",
        message=_NAN_OR_INFINITY,
    ),
]
