"""C++ computes what Python's symbols did. If not, a graph would fail its own guards, or pass wrong ones."""

import itertools
import math
import operator
import random
import re
import struct

import pytest
from helpers import ROOT

from torch_ort import _C
from torch_ort.graph.symbols import Symbols, hint, select, smax, smin

INTEGERS = [0, 1, -1, 2, -2, 3, 7, -7, 12, 2**31 - 1, -(2**31), False, True]
FLOATS = [0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 3.0, 1e-300, 1e300, 2.0**63, math.inf, -math.inf, math.nan]
OF_ANY = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "truediv", "pow")},
    **{name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")},
    "min": smin,
    "max": smax,
    "neg": lambda a, _: -a,
    "abs": lambda a, _: abs(a),
    "trunc": lambda a, _: math.trunc(a),
    "floor": lambda a, _: math.floor(a),
    "ceil": lambda a, _: math.ceil(a),
    "select": lambda a, b: select(a < b, a, b),
}
OF_INTEGERS = {"floordiv": operator.floordiv, "mod": operator.mod, "and": operator.and_, "or": operator.or_}


def word_of(number):
    return struct.unpack("q", struct.pack("d", number))[0] if isinstance(number, float) else int(number)


def traced(function, numbers):
    """The code of `function` for these inputs, its result, and the register of that."""
    symbols = Symbols()
    result = function(*(symbols.input(i, number) for i, number in enumerate(numbers)))
    code = symbols.compile([])
    return code, hint(result), code.register(result)


def evaluated(code, register, like, numbers):
    """Whether the guards hold, and the result in the form of `plain`."""
    holds, registers = _C.evaluate_formulas(code, [word_of(number) for number in numbers])
    return holds, plain(_C.as_float(registers[register]) if isinstance(like, float) else registers[register])


def plain(number):
    """It tells the zeros apart, and takes all NaNs as one."""
    return repr(number) if isinstance(number, float) else int(number)


@pytest.mark.parametrize("name", [*OF_ANY, *OF_INTEGERS])
def test_an_operator_on_special_values(name):
    function, values = (OF_ANY | OF_INTEGERS)[name], INTEGERS + FLOATS * (name in OF_ANY)
    differences = []
    for numbers in itertools.product(values, repeat=2):
        code, expected, register = traced(function, numbers)
        if (actual := evaluated(code, register, expected, numbers)) != (True, plain(expected)):
            differences.append((numbers, expected, actual))
    assert differences == []


def test_the_operators_use_every_instruction():
    source = (ROOT / "csrc/record/formulas.cpp").read_text()
    known = re.findall(r'"(\w+)"', re.search(r"kNames\[\] = {(.*?)}", source, re.DOTALL)[1])
    cases = [
        *itertools.product(OF_ANY.values(), [(2, 3), (2.0, 3)]),
        *((f, (2, 3)) for f in OF_INTEGERS.values()),
    ]
    assert {op for case in cases for op, *_ in traced(*case)[0].instructions} == set(known)


def random_function(seed):
    """Integer arithmetic with constants and branches, which Python simplifies as it goes."""

    def function(*inputs):
        rng, values = random.Random(seed), [*inputs, 0, 1, 2]
        for _ in range(8):
            a, b = rng.choice(values[:3] + values[6:]), rng.choice(values)
            step = rng.choice([operator.add, operator.sub, operator.mul, smin, smax, "divide", "branch"])
            if step == "divide":
                values.append(rng.choice([operator.floordiv, operator.mod])(a, smax(b, 1)))
            elif step == "branch":
                values.append(a + 1 if rng.choice([operator.eq, operator.lt])(a, b) else b)
            else:
                values.append(step(a, b))
        return sum(values)

    return function


def test_where_its_guards_hold_a_formula_gives_what_python_would():
    reused = 0
    for seed in range(300):
        function, rng = random_function(seed), random.Random(seed)
        first, *others = ([rng.randint(-3, 4) for _ in range(3)] for _ in range(20))
        code, result, register = traced(function, first)
        assert evaluated(code, register, result, first) == (True, function(*first))
        for numbers in others:
            holds, actual = evaluated(code, register, result, numbers)
            assert not holds or actual == function(*numbers), (seed, first, numbers)
            reused += holds
    assert reused > 1000
