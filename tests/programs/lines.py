"""The kinds of line in a program. Each takes the draft and a name, and returns the name to go on with."""

import torch

from .data import DTYPES, FLOATS


def number(d, x):
    if not d[x].is_floating_point():
        return d.pick("k", "k", "s", 0, 1, 2, 3)
    return d.pick("s", "s", "k", 0, 1, -1, 2, 0.5, 3, d.pick("-0.0", "inf", "-inf", "nan"))


def partner(d, x, apart=False):
    """An expression for a tensor that broadcasts to `x`; if `apart`, in other memory."""
    rank, dtype = d[x].dim(), d[x].dtype if d.chance(0.85) else d.pick(*DTYPES[:10])
    known = [v for v in d.values + d.weights if d.same_shape(v, x) and not (apart and d.aliases(v, x))]
    if known and d.chance(0.35):
        return d.pick(*known)
    if rank > 1 and d.chance(0.3):
        return f"{d.fresh(f'{x}.mT.shape', dtype)}.mT"
    if rank > 1 and d.chance(0.3):
        return d.weight([d[x].shape[1]] + [1] * (rank - 2), dtype)
    return d.fresh(d.pick(f"{x}.shape", f"{x}.shape", f"{x}.shape[-1:]", "()"), dtype)


def operand(d, x, apart=False):
    return number(d, x) if d.chance(0.35) else partner(d, x, apart)


def view(d, x):
    a, b, rank = d.dim(x), d.dim(x), d[x].dim()
    before = ":, " * a
    return d.let(
        d.pick(
            f"{x}[{before}{d.pick('1:', ':-1', '::2', '1::3', ':k', 'k:', ':n', '2:5')}]",
            f"{x}[{before}{d.pick('1:', '::2', 0, -1)}]",
            f"{x}.transpose({a}, {a - 1})",
            f"{x}.permute({d.rng.sample(range(rank), rank)})",
            f"{x}.unsqueeze({a}).expand(*{x}.shape[:{a}], {d.pick(1, 2, 'n')}, *{x}.shape[{a}:])",
            f"{x}.flatten({min(a, b)}, {d.pick(max(a, b), -1)})",
            f"{x}.unflatten({a}, (2, {x}.shape[{a}] // 2))",
            f"{x}.reshape({x}.shape[::-1])",
            d.pick(f"{x}.diagonal({d.pick(0, 1)}, {a}, {b})", f"{x}.unfold({a}, 2, {d.pick(1, 2, 3)})"),
        )
    )


def reinterpret(d, x):
    dtype = d.pick(*(dtype for dtype in DTYPES if dtype != torch.bool))
    if dtype.itemsize != d[x].itemsize:  # This looks at strides, which are arbitrary for sizes 0 and 1.
        x = d.let(f"{x}.flatten()") if d.chance(0.5) else x
        d.require(d.least_size(x) > 1)
    return d.let(f"{x}.view({dtype})")


def rearrange(d, x):
    dim = d.dim(x)
    index = f"torch.arange({x}.shape[{dim}], device=device) // 2"
    return d.let(
        d.pick(
            f"{x}.transpose({dim}, {dim - 1}).contiguous()",
            f"{x}.clone()",
            f"torch.cat([{x}, {d.pick(x, d.fresh(f'{x}.shape', d[x].dtype))}], {dim})",
            f"{x}.flip({dim})",
            f"{x}.index_select({dim}, {index})",
            f"F.pad({x}, (1, {d.pick(0, 1, 'k')}), value={d.pick(0, 0, 1)})",
            d.pick(f"{x}.tril()", f"{x}.roll(k, {dim})"),
        )
    )


def between_transposes(d, x):
    """What tempts an optimizer to transpose `x` instead."""
    d.require(d[x].dim() > 1)
    other = d.fresh(f"{x}.mT.shape", d[x].dtype)
    return d.let(f"({x} {d.pick('+', '*', '-')} {other}.mT).mT.contiguous()")


def cast(d, x):
    chain = [d.pick(*DTYPES, torch.int64, torch.int32) for _ in range(d.pick(1, 1, 2, 2, 3))]
    if d.chance(0.4):
        chain.append(d.pick(d[x].dtype, torch.float32))
    return d.let(x + "".join(f".to({dtype})" for dtype in chain))


def unary(d, x):
    if d[x].is_floating_point():
        names = [
            "neg",
            "abs",
            "relu",
            "floor",
            "ceil",
            "round",
            "trunc",
            "sign",
            "reciprocal",
            "isnan",
            "isinf",
        ]
    else:
        names = ["neg", "abs", "relu", "sign", "bitwise_not", "logical_not"]
    return d.let(f"{x}.{d.pick(*names)}()")


def approximate(d, x):
    d.require(d[x].is_floating_point())
    return d.let(f"{x}.{d.pick('exp()', 'log()', 'sqrt()', 'tanh()', 'sigmoid()', f'softmax({d.dim(x)})')}")


def clamp(d, x):
    return d.let(
        d.pick(f"{x}.relu()", f"F.relu6({x})", f"F.relu6({x})", f"{x}.clamp(-1, k)", f"{x}.clamp(max=s)")
    )


def binary(d, x):
    operators = ["+", "+", "-", "*", "*", "/", d.pick("<", ">=", "==", "!=")]
    if not d[x].is_floating_point():
        if d.chance(0.2):
            return d.let(f"{x} {d.pick('//', '%')} {d.pick(2, 3, 7)}")
        operators += ["&", "|", "^"]
    a, b = d.rng.sample([x, operand(d, x)], 2)
    return d.let(f"{a} {d.pick(*operators)} {b}")


def combine(d, x):
    other = partner(d, x)
    return d.let(
        d.pick(
            f"torch.{d.pick('maximum', 'minimum')}({x}, {other})",
            f"torch.where({d.pick('', '~')}({other} > 0), {x}, {d.pick(other, number(d, x))})",
            f"{x}.masked_fill({other} > 0, {d.pick('k', 0, '-inf')})",
            f"torch.add({x}, {other}, alpha={d.pick('s', 'k')})",
            f"torch.addcmul({x}, {x}, {other}, value=k)",
            f"{x}.reciprocal() * {other}",
        )
    )


def branch(d, x):
    """Two readers of `x`. The test provider takes the first, and leaves the second to the host."""
    first = d.let(f"{d.pick(x, f'{x}.flatten()', f'{x}[None]')} {d.pick('+', '*')} {d.pick('k', 2)}")
    d.results.append(first)
    return d.pick(cast, cast, unary, combine)(d, x)


def reduce(d, x):
    dim, name = d.dim(x), d.pick("sum", "sum", "sum", "mean", "amax", "amin", "argmax", "any", "cumsum")
    return d.let(f"{x}.{name}({dim if name == 'cumsum' else d.pick(dim, dim, f'{dim}, True', '')})")


def write(d, x):
    target = view(d, x) if d.chance(0.6) else x
    d.require(d.is_writable(target))
    other, value = partner(d, target, apart=True), operand(d, target, apart=True)
    whole = d.fresh(f"{target}.shape", d[target].dtype)
    d.do(
        d.pick(
            f"{target}.{d.pick('add_', 'sub_', 'mul_')}({value})",
            f"{target}.{d.pick('add_', 'mul_')}({d.pick(value, target)})",
            f"{target}.copy_({other})",
            f"{target}.{d.pick('zero_()', 'fill_(k)', 'relu_()', 'neg_()', 'clamp_(-1, 2)')}",
            f"{target}.masked_fill_({other} > 0, k)",
            f"torch.{d.pick('add', 'mul', 'maximum')}({d.pick(whole, target)}, {other}, out={target})",
            d.pick(f"{target}[:-1:2].add_({target}[1::2])", f"{target}.copy_({target}.flip(0))"),
            f"{target}.copy_({whole}.cpu())",
        )
    )
    return d.pick(x, x, target)


def flush(d, x):
    """Ends a graph, which leaves `x` where the last op put it: on the host, if that op was on float64."""
    if d[x].dtype == torch.float32 and d.chance(0.6):
        x = d.let(f"{x}.double().neg().float()")
    d.do(f"{x}.cpu()")
    return branch(d, x) if d.chance(0.5) else x


def product(d, x):
    d.require(
        d[x].dim() > 0 and 0 < d[x].shape[-1] <= 160 and d[x].dtype in (*FLOATS, torch.int64, torch.int32)
    )
    inner, dtype = d[x].shape[-1], d[x].dtype
    known = [w for w in d.weights if d[w].dim() == 2 and d[w].dtype == dtype and max(d[w].shape) >= inner]
    if known and d.chance(0.6):
        w = d.pick(*known)
        w, outer = (
            (w, d[w].shape[0]) if d[w].shape[1] >= inner and d.chance(0.6) else (f"{w}.t()", d[w].shape[1])
        )
        return apply_matrix(d, x, f"{w}[:, {d.pick(f':{inner}', f'-{inner}:')}]", outer)
    if d.chance(0.25):
        return d.let(f"{x} @ {d.pick(x, d.fresh(f'{x}.shape', dtype))}.mT")
    outer = d.pick(1, 3, 16, 33, inner)
    return apply_matrix(d, x, d.weight([outer, inner], dtype), outer)


def apply_matrix(d, x, w, outer):
    """Multiplies `x` by the transpose of the expression `w`, which has `outer` rows."""
    dtype, form = d[x].dtype, d.rng.random()
    if form < 0.45:
        return d.let(d.pick(f"F.linear({x}, {w})", f"{x} @ {w}.t()"))
    bias = d.weight([outer], dtype)
    if form < 0.8 or d[x].dim() != 2:
        return d.let(f"F.linear({x}, {w}, {bias})")
    out = f"torch.zeros({outer}, len({x}), dtype={dtype}, device=device).t()"
    return d.let(
        d.pick(
            f"torch.addmm({bias}, {x}, {w}.t(), beta={d.pick('k', 2)}, alpha={d.pick(1, 2, -1)})",
            f"torch.mm({x}, {w}.t(), out={out})",
            f"({w} @ {x}.t()).t()",
        )
    )


def convolution(d, x):
    d.require(d[x].dim() in (3, 4) and d[x].is_floating_point() and 0 < d[x].shape[1] <= 96)
    channels, dims = d[x].shape[1], d[x].dim() - 2
    known = [w for w in d.weights if d[w].dim() == dims + 2 and d[w].shape[1] == channels]
    if known and d.chance(0.4):
        w = d.pick(*known)
        return apply_filter(d, x, d.pick(w, w, f"{w}.transpose(-1, 2)", f"{w}[1:]"), None, 1)
    kernel = [d.pick(1, 1, 2, 3, 3)] * dims
    if d.chance(0.1):
        w = d.weight([channels, d.pick(3, 8), *kernel], d[x].dtype)
        return d.let(f"F.conv_transpose{dims}d({x}, {w}, stride={d.pick(1, 2)})")
    groups = d.pick(1, 1, 1, channels, 2 - channels % 2)
    filters = groups * d.pick(1, 1, 2) if groups > 2 else d.pick(4, 6, 16, 20, 24, 32, channels)
    return apply_filter(d, x, d.weight([filters, channels // groups, *kernel], d[x].dtype), filters, groups)


def apply_filter(d, x, w, filters, groups):
    """Convolves `x` with the expression `w`, and often goes on as a conv net does."""
    bias = d.weight([filters], d[x].dtype) if filters and d.chance(0.5) else None
    options = d.pick("", ", padding=1", ", padding=1", ", padding=1, stride=2", ", padding=2, dilation=2")
    y = d.let(f"F.conv{d[x].dim() - 2}d({x}, {w}, {bias}{options}{f', groups={groups}' * (groups > 1)})")
    for line, probability in (batch_norm, 0.25), (binary, 0.2), (clamp, 0.5), (pool, 0.2), (convolution, 0.4):
        if d.chance(probability):
            y = d.try_to(line, y) or y
    return y


def batch_norm(d, x):
    d.require(d[x].dim() > 1 and d[x].dtype in FLOATS[:2])
    mean, variance, scale, shift = (
        d.weight([d[x].shape[1]], d[x].dtype, kind, private=True)
        for kind in ("plain", "variance", "plain", "plain")
    )
    return d.let(f"F.batch_norm({x}, {mean}, {variance}, {scale}, {shift}, eps=0.25)")


def pool(d, x):
    d.require(d[x].dim() == 4 and d[x].is_floating_point())
    window = d.pick("2", "3, 2, 1", "3, 1, 1", "2, ceil_mode=True")
    return d.let(
        d.pick(f"F.max_pool2d({x}, {window})", f"F.avg_pool2d({x}, {window})", f"{x}.mean((2, 3), True)")
    )


FREQUENCIES = {
    view: 14,
    reinterpret: 3,
    rearrange: 6,
    between_transposes: 3,
    cast: 12,
    unary: 5,
    approximate: 2,
    clamp: 3,
    binary: 14,
    combine: 6,
    reduce: 7,
    write: 14,
    flush: 4,
    branch: 2,
    product: 8,
    convolution: 5,
    batch_norm: 1,
    pool: 2,
}
