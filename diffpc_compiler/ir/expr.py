"""Integer expressions over one neuron's registers.

Values are unbounded integers or, from a comparison, conditions. Python's operators build
expressions, except `==`, which compares two expressions by structure: use `equal`.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from diffpc_compiler.formats import arithmetic


def _binary(name: str, *, swapped: bool = False) -> Callable[[Expr, Expr | int], Expr]:
    return lambda self, other: op(name, other, self) if swapped else op(name, self, other)


class Expr:
    """A `Const`, a `Ref` or an `Op`."""

    __add__, __radd__ = _binary("add"), _binary("add", swapped=True)
    __sub__, __rsub__ = _binary("sub"), _binary("sub", swapped=True)
    __mul__, __rmul__ = _binary("mul"), _binary("mul", swapped=True)
    __gt__, __lt__ = _binary("gt"), _binary("gt", swapped=True)
    __ge__, __le__ = _binary("ge"), _binary("ge", swapped=True)
    __lshift__, __rshift__ = _binary("shl"), _binary("shr")
    __and__, __or__ = _binary("and"), _binary("or")

    def __neg__(self) -> Expr:
        return op("neg", self)

    def __abs__(self) -> Expr:
        return op("abs", self)

    def __bool__(self) -> bool:
        raise TypeError("an expression has no truth value: combine conditions with & and |")

    def __str__(self) -> str:
        return render(self)


@dataclass(frozen=True)
class Const(Expr):
    value: int


@dataclass(frozen=True)
class Ref(Expr):
    """A register, constant, table or lookup table of the layer, by name."""

    name: str


@dataclass(frozen=True)
class Op(Expr):
    name: str
    args: tuple[Expr, ...]


class Operation(NamedTuple):
    """What an `Op` means."""

    signature: str
    """The kind of each argument, then of the result: `i` an integer, `c` a condition."""
    evaluate: Callable[..., Any]
    symbol: str | None = None
    """Its infix spelling. Without one, it prints as a call."""
    precedence: int = 9


OPERATIONS: Mapping[str, Operation] = {
    "gt": Operation("iic", operator.gt, ">", 1),
    "ge": Operation("iic", operator.ge, ">=", 1),
    "equal": Operation("iic", operator.eq, "==", 1),
    "or": Operation("ccc", operator.or_, "|", 2),
    "and": Operation("ccc", operator.and_, "&", 3),
    "shl": Operation("iii", operator.lshift, "<<", 4),
    "shr": Operation("iii", operator.rshift, ">>", 4),
    "add": Operation("iii", operator.add, "+", 5),
    "sub": Operation("iii", operator.sub, "-", 5),
    "mul": Operation("iii", operator.mul, "*", 6),
    "neg": Operation("ii", operator.neg, "-", 7),
    "abs": Operation("ii", abs),
    "minimum": Operation("iii", np.minimum),
    "maximum": Operation("iii", np.maximum),
    "where": Operation("ciii", np.where),
    "lookup": Operation("iii", partial(np.take, mode="clip")),
    "round_shift": Operation("iii", arithmetic.round_shift),
    "scale": Operation("iiii", arithmetic.scale),
    "scramble": Operation("iii", arithmetic.scramble),
}


def as_expr(value: Expr | int) -> Expr:
    return value if isinstance(value, Expr) else Const(operator.index(value))


def op(name: str, *args: Expr | int) -> Expr:
    return Op(name, tuple(map(as_expr, args)))


def equal(a: Expr | int, b: Expr | int) -> Expr:
    return op("equal", a, b)


def minimum(a: Expr | int, b: Expr | int) -> Expr:
    return op("minimum", a, b)


def maximum(a: Expr | int, b: Expr | int) -> Expr:
    return op("maximum", a, b)


def where(condition: Expr, then: Expr | int, otherwise: Expr | int) -> Expr:
    return op("where", condition, then, otherwise)


def lookup(table: Ref, index: Expr) -> Expr:
    """Entry `index` of one of the unit's `lookups`."""
    return op("lookup", table, index)


def round_shift(value: Expr, shift: Expr | int) -> Expr:
    """value / 2**shift, with halves rounded away from zero."""
    return op("round_shift", value, shift)


def scale(value: Expr, factor: Expr | int, shift: int) -> Expr:
    """value · factor / 2**shift for factor ≥ 0, with halves rounded away from zero."""
    return op("scale", value, factor, shift)


def scramble(key: Expr | int, counter: Expr | int) -> Expr:
    """Pseudo-random number `counter` of the sequence that `key` starts, from 0 to 2**31 − 1."""
    return op("scramble", key, counter)


def walk(expr: Expr) -> Iterator[Expr]:
    """The expression and all its parts."""
    yield expr
    if isinstance(expr, Op):
        for arg in expr.args:
            yield from walk(arg)


def names(expr: Expr) -> set[str]:
    return {part.name for part in walk(expr) if isinstance(part, Ref)}


def operands(expr: Expr, name: str) -> list[Expr]:
    """The operands of a chain of one operation: `[a, b, c]` for `a & b & c` and "and"."""
    if isinstance(expr, Op) and expr.name == name:
        return [operand for arg in expr.args for operand in operands(arg, name)]
    return [expr]


def rewrite(expr: Expr, rule: Callable[[Expr], Expr]) -> Expr:
    """Apply `rule` once to every part, from the leaves up."""
    if isinstance(expr, Op):
        expr = Op(expr.name, tuple(rewrite(arg, rule) for arg in expr.args))
    return rule(expr)


def substitute(expr: Expr, values: Mapping[str, Expr]) -> Expr:
    return rewrite(expr, lambda e: values.get(e.name, e) if isinstance(e, Ref) else e)


def evaluate(expr: Expr, values: Mapping[str, Any]) -> Any:
    """The value of the expression, given integers or int64 arrays for its names."""
    if isinstance(expr, Op):
        return OPERATIONS[expr.name].evaluate(*(evaluate(arg, values) for arg in expr.args))
    if isinstance(expr, Ref):
        return values[expr.name]
    assert isinstance(expr, Const)
    return expr.value


def render(expr: Expr, within: int = 0) -> str:
    """The expression in Python syntax, which is both its text form and what generators print."""
    if isinstance(expr, Ref):
        return expr.name
    if isinstance(expr, Const):
        return str(expr.value)
    assert isinstance(expr, Op)
    _, _, symbol, precedence = OPERATIONS[expr.name]
    if expr.name == "lookup":
        return f"{render(expr.args[0])}[{render(expr.args[1])}]"
    if symbol is None:
        return f"{expr.name}({', '.join(map(render, expr.args))})"
    *left, right = expr.args
    text = symbol + render(right, precedence)
    if left:
        text = f"{render(left[0], precedence - 1)} {symbol} {render(right, precedence)}"
    return f"({text})" if precedence <= within else text
