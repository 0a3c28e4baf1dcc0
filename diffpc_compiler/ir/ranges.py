"""Range analysis: the least and greatest value of every expression in a layer's programs.

Registers are taken at their formats' limits, which a run enforces. The result tells a target
how wide its arithmetic must be, and which assignments need a check as they run.
"""

from collections.abc import Iterator, Mapping
from itertools import product
from typing import NamedTuple

from diffpc_compiler.formats import NOISE_BITS, RANDOM_BITS, RATE_BITS
from diffpc_compiler.ir.expr import OPERATIONS, Const, Expr, Op, Ref
from diffpc_compiler.ir.graph import Core, Graph, Plasticity
from diffpc_compiler.ir.phases import Phase
from diffpc_compiler.ir.program import Assign, Reduce, Send, expressions, flatten


class Interval(NamedTuple):
    low: int
    high: int

    @property
    def magnitude(self) -> int:
        return max(-self.low, self.high)


def bounds(expr: Expr, known: Mapping[str, Interval], sizes: list[int] | None = None) -> Interval:
    """An interval that holds the expression's value. A condition is 0 or 1.

    `sizes` gains the magnitude of each value on the way there, those within an operation too.
    """
    if isinstance(expr, Op):
        args = [bounds(arg, known, sizes) for arg in expr.args]
        interval = _result(expr.name, args)
        if sizes is not None:
            sizes += _inner_magnitudes(expr.name, args)
    else:
        assert isinstance(expr, Ref | Const)
        interval = known[expr.name] if isinstance(expr, Ref) else Interval(expr.value, expr.value)
    if sizes is not None:
        sizes.append(interval.magnitude)
    return interval


def _result(operation: str, args: list[Interval]) -> Interval:
    match operation, args:
        case "abs", [a]:
            return Interval(max(0, a.low, -a.high), a.magnitude)
        case "equal", _:
            return Interval(0, 1)
        case "scramble", _:
            return Interval(0, 2**RANDOM_BITS - 1)
        case "lookup", [table, _]:  # whose entries need not be monotonic
            return table
        case "where", [_, a, b]:
            return Interval(min(a.low, b.low), max(a.high, b.high))
    # Every other operation is monotonic in each argument, so its extremes lie at the corners.
    # NumPy's minimum and maximum cannot take integers past 64 bits.
    apply = {"minimum": min, "maximum": max}.get(operation, OPERATIONS[operation].evaluate)
    corners = [int(apply(*corner)) for corner in product(*args)]
    return Interval(min(corners), max(corners))


def intervals(core: Core, phase: Phase) -> dict[str, Interval]:
    """The interval of every name that the layer's program may read in this phase."""
    known = {name: Interval(-f.limit, f.limit) for name, f in core.formats.items()}
    known |= {name: Interval(value, value) for name, value in core.constants.items()}
    known |= {name: Interval(min(table), max(table)) for name, table in core.lookups.items()}
    for name, table in core.tables.items():
        if values := table.values.get(phase):
            known[name] = Interval(min(values), max(values))
    return known


def plasticity_intervals(graph: Graph, plasticity: Plasticity) -> dict[str, Interval]:
    """The interval of every name that a plasticity rule may read."""
    pre, post = (graph.format(name).limit if name else 1 for name in plasticity.update)
    pre *= plasticity.connection.averaged if plasticity.connection else 1
    limits = {"w": plasticity.format.limit, "pre": pre, "post": post}
    return (
        {name: Interval(-limit, limit) for name, limit in limits.items()}
        | {name: Interval(value, value) for name, value in plasticity.constants.items()}
        | {"rate": Interval(0, 2**RATE_BITS), "noise": Interval(0, 2**NOISE_BITS - 1)}
    )


def working_bits(core: Core, phase: Phase) -> int:
    """The signed width that holds every intermediate value of the program."""
    known, sizes = intervals(core, phase), [0]
    for statement in flatten(core.programs[phase].statements):
        for expr in expressions(statement):
            bounds(expr, known, sizes)
        if isinstance(statement, Reduce):
            sizes.append(assigned(statement, core, phase).magnitude)
    return 1 + max(sizes).bit_length()


def payload(core: Core, phase: Phase, port: str) -> int:
    """The largest magnitude of spike · worth that one tick can put on the port."""
    known = intervals(core, phase)
    return sum(
        bounds(statement.spike * statement.worth, known).magnitude
        for statement in flatten(core.programs[phase].statements)
        if isinstance(statement, Send) and statement.port == port
    )


def assigned(statement: Assign | Reduce, core: Core, phase: Phase) -> Interval:
    """An interval that holds the value that the statement gives its register."""
    low, high = bounds(statement.value, intervals(core, phase))
    terms = core.size if isinstance(statement, Reduce) and statement.kind == "sum" else 1
    return Interval(terms * low, terms * high)


def always_fits(assignment: Assign | Reduce, core: Core, phase: Phase) -> bool:
    """Whether the assigned value is proved to lie within its register's format."""
    return assigned(assignment, core, phase).magnitude <= core.formats[assignment.register].limit


def _inner_magnitudes(operation: str, args: list[Interval]) -> Iterator[int]:
    match operation, args:
        case "shl" | "shr", [_, shift]:
            yield 1 << shift.high
        case "round_shift", [value, shift]:
            yield value.magnitude + (1 << shift.high)
        case "scale", [value, factor, shift]:
            yield ((value.magnitude >> shift.low) + 1) * factor.high
            yield (factor.high + 1) << shift.high
