"""Numbers that change between runs of one graph: sizes, strides, offsets and scalars.

A `Sym` computes like a Python number and remembers its formula. Whatever Python learns of it, through `if`,
`int()` or `float()`, becomes a guard, and the graph is reused wherever its guards hold. C++ evaluates the
formulas (csrc/record/formulas.h).
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

Plain: TypeAlias = bool | int | float


def _divide(a: float, b: float) -> float:
    return a / b if b else a * math.copysign(math.inf, b)


def _power(a: float, b: float) -> float:
    try:
        return math.pow(a, b)
    except (ValueError, OverflowError):
        if a < 0 and b % 1:
            return math.nan
        return math.copysign(math.inf, a) if b % 2 == 1 else math.inf


# Hints only choose branches. Where C++ would compute another value, the guard on that branch fails.
_HINTS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "floordiv": lambda a, b: a // b if b else 0,
    "mod": lambda a, b: a % b if b else 0,
    "min": min,
    "max": max,
    "eq": operator.eq,
    "lt": operator.lt,
    "le": operator.le,
    "and": lambda a, b: bool(a and b),
    "or": lambda a, b: bool(a or b),
    "div": _divide,
    "pow": _power,
}
_NEUTRAL = {"add": 0, "sub": 0, "mul": 1, "floordiv": 1}


class Symbols:
    """The formulas and guards of one graph."""

    def __init__(self) -> None:
        self._formulas: dict[object, Sym] = {}
        self.guards: dict[int, Sym] = {}

    def input(self, position: int, value: Plain) -> Sym:
        """The number at `position` among those that the graph is called with, which is now `value`."""
        return self._once(("input", position), "input", (), value, position)

    def unknown(self, example: Int) -> Sym:
        """A size that C++ chooses as it binds a tensor. No guard or formula may depend on it."""
        return self._once(("unknown", len(self._formulas)), "input", (), hint(example), 0)

    def constant(self, value: Plain) -> Sym:
        # 1, 1.0 and True are equal keys, and so are 0.0 and -0.0.
        return self._once(value if type(value) is int else repr(value), "constant", (), value)

    def formula(self, op: str, args: tuple[Sym, ...], value: Plain) -> Sym:
        """`args` are one to three."""
        return self._once((op, args[0].id, args[len(args) // 2].id, args[-1].id), op, args, value)

    def _once(self, key: object, op: str, args: tuple[Sym, ...], value: Plain, tag: int | None = None) -> Sym:
        found = self._formulas.get(key)
        if found is None:
            found = self._formulas[key] = Sym(self, len(self._formulas), op, args, value, tag)
        return found

    def compile(self, wanted: Iterable[Number]) -> Code:
        code = Code(self)
        code.guards = [code.register(guard) for guard in self.guards.values()]
        code.registers(wanted)
        return code


class Code:
    """Formulas as a list of instructions, each of which fills the register of its own position."""

    def __init__(self, symbols: Symbols) -> None:
        self._symbols = symbols
        self._registers: dict[int, int] = {}
        self.instructions: list[tuple[str, Plain, int, int]] = []
        self.guards: list[int] = []

    def registers(self, numbers: Iterable[Number]) -> list[int]:
        return [self.register(n.known() if isinstance(n, Sym) else n) for n in numbers]

    def register(self, number: Number) -> int:
        root = number if isinstance(number, Sym) else self._symbols.constant(number)
        done = self._registers
        needed, pending = {}, [root]
        while pending:  # Not recursive: a size can be the sum of thousands of others.
            if (sym := pending.pop()).id not in done and sym.id not in needed:
                needed[sym.id] = sym
                pending += sym.args
        for id in sorted(needed):  # A formula is younger than its arguments.
            sym, done[id] = needed[id], len(self.instructions)
            if args := sym.args:
                second, third = args[len(args) // 2], args[-1]
                self.instructions.append((sym.op, done[args[0].id], done[second.id], done[third.id]))
            else:
                self.instructions.append((sym.op, sym.hint if sym.tag is None else sym.tag, 0, 0))
        return done[root.id]


class Sym:
    """An integer, float or truth value that is known only when the graph runs."""

    __slots__ = ("args", "equal", "hint", "id", "op", "symbols", "tag")

    def __init__(
        self, symbols: Symbols, id: int, op: str, args: tuple[Sym, ...], hint: Plain, tag: int | None
    ) -> None:
        self.symbols, self.id, self.op, self.args, self.hint, self.tag = symbols, id, op, args, hint, tag
        self.equal: Sym | None = None

    def known(self) -> Any:
        """The simplest number that the guards so far make equal to this one."""
        sym = self
        while sym.equal is not None:
            sym = sym.equal
        return sym.hint if sym.op == "constant" else sym

    def __bool__(self) -> bool:
        test = self.known() if isinstance(self.hint, bool) else self != 0
        if not isinstance(test, Sym):
            return bool(test)
        guard = test if test.hint else ~test
        self.symbols.guards[guard.id] = guard
        if test.op == "eq" and test.hint:
            _unify(*test.args)
        test.equal = self.symbols.constant(test.hint)
        return bool(test.hint)

    def fix(self) -> Any:
        """The present value, to which the graph is specialised."""
        bool(self == self.hint if self.hint == self.hint else self != self)
        return self.hint

    def __index__(self) -> int:
        return operator.index(self.fix())

    def __int__(self) -> int:
        return int(self.fix())

    def __float__(self) -> float:
        return float(self.fix())

    def __hash__(self) -> int:
        return hash(self.fix())

    def __repr__(self) -> str:
        return repr(self.hint)

    def __invert__(self) -> Any:
        return _apply("eq", self, False)

    def __ne__(self, other: Any) -> Any:
        same = _apply("eq", self, other)
        return same if same is NotImplemented else _apply("eq", same, False)

    def __neg__(self) -> Any:
        return _apply("mul", self, -1)

    def __abs__(self) -> Any:
        return smax(self, -self)

    def __trunc__(self) -> Any:
        if not isinstance(self.hint, float):
            return self
        return self.symbols.formula("trunc", (self,), int(self.hint) if abs(self.hint) < 2**63 else 0)

    def __floor__(self) -> Any:
        return math.trunc(self) - (self < math.trunc(self))

    def __ceil__(self) -> Any:
        return math.trunc(self) + (self > math.trunc(self))

    @staticmethod
    def _operator(op: str, swap: bool = False) -> Callable[[Any, Any], Any]:
        return (lambda a, b: _apply(op, b, a)) if swap else (lambda a, b: _apply(op, a, b))

    __add__ = __radd__ = _operator("add")
    __mul__ = __rmul__ = _operator("mul")
    __and__ = __rand__ = _operator("and")
    __or__ = __ror__ = _operator("or")
    __sub__, __rsub__ = _operator("sub"), _operator("sub", swap=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", swap=True)
    __floordiv__, __rfloordiv__ = _operator("floordiv"), _operator("floordiv", swap=True)
    __mod__, __rmod__ = _operator("mod"), _operator("mod", swap=True)
    __pow__, __rpow__ = _operator("pow"), _operator("pow", swap=True)
    __lt__, __gt__ = _operator("lt"), _operator("lt", swap=True)
    __le__, __ge__ = _operator("le"), _operator("le", swap=True)
    __eq__ = _operator("eq")


Int: TypeAlias = int | Sym
Number: TypeAlias = bool | int | float | Sym
_NUMBERS = (Sym, int, float)


def _unify(a: Sym, b: Sym) -> None:
    """Lets later formulas use one of two equal integers for both, so that more of them are shared."""
    while a.equal is not None:
        a = a.equal
    while b.equal is not None:
        b = b.equal
    if a is not b and type(a.hint) is type(b.hint):
        keep, drop = sorted((a, b), key=lambda s: (s.op != "constant", s.id))
        drop.equal = keep


def _as_float(symbols: Symbols, x: Number) -> Sym:
    if not isinstance(x, Sym):
        return symbols.constant(float(x))
    return x if isinstance(x.hint, float) else symbols.formula("float", (x,), float(x.hint))


def _lift(symbols: Symbols, x: Number) -> Sym:
    return x if isinstance(x, Sym) else symbols.constant(x)


def _apply(op: str, a: Any, b: Any) -> Any:
    if not isinstance(a, _NUMBERS) or not isinstance(b, _NUMBERS):
        return NotImplemented
    a, b = a.known() if type(a) is Sym else a, b.known() if type(b) is Sym else b
    if not isinstance(a, Sym):
        if not isinstance(b, Sym):
            return _HINTS[op](a, b)
        if op in ("add", "mul", "and", "or", "eq"):
            a, b = b, a
    symbols = a.symbols if isinstance(a, Sym) else b.symbols
    x, y = a.hint if type(a) is Sym else a, b.hint if type(b) is Sym else b
    if op in ("div", "pow") or isinstance(x, float) or isinstance(y, float):
        if op in ("floordiv", "mod", "and", "or"):
            raise TypeError(f"{op} of symbolic floats is not supported")
        args = (_as_float(symbols, a), _as_float(symbols, b))
        return symbols.formula("f" + op, args, _HINTS[op](float(x), float(y)))
    if not isinstance(b, Sym):
        if op in ("and", "or"):
            return a if bool(b) == (op == "and") else bool(b)
        if b == _NEUTRAL.get(op) and not isinstance(x, bool):
            return a
        if (op, b) in (("mul", 0), ("mod", 1)):
            return 0
    elif a is b and op in ("eq", "le", "lt", "sub", "min", "max"):
        return a if op in ("min", "max") else _HINTS[op](0, 0)
    return symbols.formula(op, (_lift(symbols, a), _lift(symbols, b)), _HINTS[op](x, y)).known()


def known(x: Any) -> Any:
    """`x` as a plain number if the guards so far fix it."""
    return x.known() if type(x) is Sym else x


def hint(x: Any) -> Any:
    """The present value of `x`, with no guard: only for a choice between equally right graphs."""
    return x.hint if type(x) is Sym else x


def fix(*numbers: Number) -> list[Any]:
    """The present values of `numbers`, to which the graph is specialised."""
    return [n.fix() if type(n) is Sym else n for n in numbers]


def holds(condition: Number) -> bool:
    """Tests the condition of a shortcut. It is guarded only if true, as the long way is always right."""
    return bool(hint(condition)) and bool(condition)


def smin(a: Number, b: Number) -> Any:
    """`min` with no guard."""
    return _apply("min", a, b)


def smax(a: Number, b: Number) -> Any:
    """`max` with no guard."""
    return _apply("max", a, b)


def select(condition: Number, a: Number, b: Number) -> Any:
    """`a if condition else b` with no guard."""
    test, a, b = known(condition), known(a), known(b)
    if not isinstance(test, Sym) or a is b:
        return a if a is b or test else b
    lift = _as_float if isinstance(hint(a), float) or isinstance(hint(b), float) else _lift
    x, y = lift(test.symbols, a), lift(test.symbols, b)
    return test.symbols.formula("select", (test, x, y), x.hint if test.hint else y.hint)


def likeness(x: Number) -> object:
    """The same for numbers that are equal now. It adds no guard, and only finds those worth one."""
    return repr(hint(x))


def identity(x: Number) -> object:
    """A hashable stand-in for `x` that adds no guard."""
    x = known(x)
    return ("symbol", x.id) if isinstance(x, Sym) else repr(x)
