import ast
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from diffpc_compiler.formats.arithmetic import round_shift, scale
from diffpc_compiler.ir import (
    Const,
    Expr,
    Op,
    Ref,
    bounds,
    equal,
    evaluate,
    maximum,
    minimum,
    names,
    operands,
    substitute,
    where,
)
from diffpc_compiler.ir.expr import OPERATIONS
from diffpc_compiler.ir.ranges import Interval

a, b, c = map(Ref, "abc")
many = settings(max_examples=5 * settings().max_examples)
TABLE = (3, -7, 8, 0, 2)
SYMBOLS = {
    ast.Gt: "gt",
    ast.GtE: "ge",
    ast.Eq: "equal",
    ast.BitOr: "or",
    ast.BitAnd: "and",
    ast.LShift: "shl",
    ast.RShift: "shr",
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
}


@st.composite
def expressions(draw: st.DrawFn, kind: str = "i", depth: int = 3) -> Expr:
    """Well-typed, with small shifts and factors that are not negative."""
    if kind == "i" and (depth <= 0 or draw(st.integers(0, 4)) == 0):
        return draw(st.sampled_from([a, b, c]) | st.integers(-9, 9).map(Const))
    fitting = [
        name
        for name, operation in OPERATIONS.items()
        if operation.signature[-1] == kind and (depth > 0 or operation.signature == "iic")
    ]
    name = draw(st.sampled_from(fitting))
    args = [draw(expressions(each, depth - 1)) for each in OPERATIONS[name].signature[:-1]]
    if name in ("shl", "shr", "round_shift", "scale"):
        args[-1] = draw(st.just(Ref("shift")) | st.integers(int(name == "scale"), 3).map(Const))
    if name == "scale":
        args[1] = abs(draw(st.sampled_from([a, b, c])))
    if name == "lookup":
        args = [Ref("table"), minimum(maximum(args[1], 0), len(TABLE) - 1)]
    return Op(name, tuple(args))


def from_python(node: ast.expr) -> Expr:
    match node:
        case ast.Name(name):
            return Ref(name)
        case ast.Constant(value):
            return Const(value)
        case ast.UnaryOp(ast.USub(), operand):
            return -from_python(operand)
        case ast.BinOp(left, symbol, right) | ast.Compare(left, [symbol], [right]):
            return Op(SYMBOLS[type(symbol)], (from_python(left), from_python(right)))
        case ast.Subscript(table, index):
            return Op("lookup", (from_python(table), from_python(index)))
        case ast.Call(ast.Name(name), args):
            return Op(name, tuple(map(from_python, args)))
    raise AssertionError(ast.dump(node))


def without_negative_constants(expr: Expr) -> Expr:
    """Python reads −3 as the negation of 3."""
    if isinstance(expr, Op):
        return Op(expr.name, tuple(map(without_negative_constants, expr.args)))
    return -Const(-expr.value) if isinstance(expr, Const) and expr.value < 0 else expr


@many
@given(expressions() | expressions("c"))
def test_python_reads_back_what_is_printed(expr: Expr) -> None:
    assert from_python(ast.parse(str(expr), mode="eval").body) == without_negative_constants(expr)


@pytest.mark.parametrize(
    ("expr", "text"),
    [
        (a - b - c, "a - b - c"),
        (a - (b - c), "a - (b - c)"),
        (-(a + 1) * b, "-(a + 1) * b"),
        ((a > 0) & (b < 2) | equal(a, c), "(a > 0) & (2 > b) | (a == c)"),
        (where(a >= b, a << 1, 0), "where(a >= b, a << 1, 0)"),
    ],
)
def test_only_needed_brackets_are_printed(expr: Expr, text: str) -> None:
    assert str(expr) == text


@many
@given(expressions() | expressions("c"), st.data())
def test_range_analysis_holds_every_value(expr: Expr, data: st.DataObject) -> None:
    ends = st.tuples(st.integers(-9, 9), st.integers(-9, 9)).map(sorted)
    known = {name: Interval(*data.draw(ends)) for name in "abc"} | {"shift": Interval(1, 3)}
    grids = np.meshgrid(*(np.arange(low, high + 1) for low, high in known.values()))
    scope = dict(zip(known, grids, strict=True), table=TABLE)
    values = np.asarray(evaluate(expr, scope), np.int64)
    low, high = bounds(expr, known | {"table": Interval(min(TABLE), max(TABLE))})
    assert low <= values.min()
    assert values.max() <= high


def test_range_analysis_is_exact_for_distinct_names_and_passes_64_bits() -> None:
    known = {"a": Interval(-2, 3), "b": Interval(-5, 4), "c": Interval(0, 2**70)}
    assert bounds(a * b, known) == (-15, 12)
    assert bounds(abs(b - 7), known) == (3, 12)
    assert bounds(Op("maximum", (a, c)), known) == (0, 2**70)
    assert bounds(a > 3, known) == (0, 0)


@many
@given(st.integers(-(2**40), 2**40) | st.integers(-9, 9), st.integers(0, 2**16), st.integers(0, 16))
def test_halves_round_away_from_zero(value: int, factor: int, shift: int) -> None:
    def nearest(exact: Fraction) -> int:
        return int(abs(exact) + Fraction(1, 2)) * (1 if exact > 0 else -1)

    assert round_shift(np.int64(value), shift) == nearest(Fraction(value, 2**shift))
    assert scale(np.int64(value), factor, shift + 1) == nearest(
        Fraction(value * factor, 2 << shift)
    )


def test_helpers_see_every_part() -> None:
    condition = (a > 0) & (b > 0) & (c > a)
    assert names(condition) == {"a", "b", "c"}
    assert operands(condition, "and") == [a > 0, b > 0, c > a]
    assert substitute(a + b, {"a": b, "b": a}) == b + a


def test_python_s_and_is_refused() -> None:
    with pytest.raises(TypeError, match="combine conditions with &"):
        _ = (a > 0) and (b > 0)
