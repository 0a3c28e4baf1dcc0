"""Printing an expression as vector code."""

from diffpc_compiler.ir import Const, Expr, Op, Ref, names, rewrite

RESERVED = {
    *("LANES", "CHANGING", "add_to_tally", "any_of", "append", "cast", "count_ones", "first_lanes"),
    *("load", "load_first", "noise_of", "np", "range", "report", "splat", "store", "store_first"),
    *("any_changed", "at", "changed", "i", "k", "layer", "live", "row", "size", "start", "stop"),
    *("t", "thread", "tick", "total", "zero", "largest"),
}
"""The names that generated code imports, and its own variables."""


def variable(name: str) -> str:
    """The variable for one of a program's names."""
    return name + "_" * (name in RESERVED)


def vector_text(expr: Expr, lane: str) -> str:
    """The expression as vector code. A literal stays a scalar only beside a vector."""

    def vector(part: Expr) -> Expr:
        if not isinstance(part, Const):
            return part
        return Ref(f"splat({part.value}, {lane})" if part.value else "zero")

    def spell(part: Expr) -> Expr:
        match part:
            case Ref(name):
                return Ref(variable(name))
            case Op("lookup", (table, index)):
                return Ref(f"lookup({table}, {vector(index)})")
            case Op("where" | "round_shift" | "scale" | "scramble" as name, args):
                return Op(name, tuple(map(vector, args)))
            case Op(name, (first, *rest)) if not names(part):
                return Op(name, (vector(first), *rest))
        return part

    return str(vector(rewrite(expr, spell)))
