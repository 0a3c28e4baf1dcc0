"""A cycle's ticks in closed form, where its thresholds halve.

A neuron fires if its gap exceeds the threshold, and the spike takes that off the gap. Under
thresholds 2ᵏ, …, 4, 2, 1, its spikes are therefore the binary digits of gap − 1. A bound on
x_A shrinks just as the gap does, so the lesser of the two counts. Ticks that a pass has changed
are not recognised, and run one by one.
"""

from functools import reduce
from itertools import pairwise
from typing import NamedTuple

from diffpc_compiler.backend import track
from diffpc_compiler.ir import (
    Assign,
    Block,
    Core,
    Expr,
    Op,
    Phase,
    Ref,
    Send,
    When,
    minimum,
    names,
    operands,
)


class Halving(NamedTuple):
    """A closed form: `actual` moves by the bits of `rise` or `fall` that the thresholds cover."""

    actual: Ref
    threshold: Ref
    port: str
    grid: Ref
    rise: Expr
    fall: Expr


def halving_of(block: Block, core: Core, phase: Phase, n: int) -> Halving | None:
    match block:
        case (
            When(
                up,
                (
                    Assign(_, Op("add", (Ref() as actual, Ref() as threshold))),
                    Send(port, _, Op("shr", (_, Ref() as grid))),
                ),
            ),
            When(down),
        ):
            (gap, *may_rise), (_, *may_fall) = operands(up, "and"), operands(down, "and")
        case _:
            return None
    match gap:
        case Op("gt", (Op("sub", (target, _)), _)):
            guards = {"may_rise": may_rise, "may_fall": may_fall}
        case _:
            return None
    varying = {actual.name, *core.tables}
    rises = [_room(guard, threshold, actual, varying, is_rising=True) for guard in may_rise]
    falls = [_room(guard, threshold, actual, varying, is_rising=False) for guard in may_fall]
    if (
        block != track(target, actual, threshold, port, grid, **guards)
        or not names(target).isdisjoint(varying)
        or None in (*rises, *falls)
        or not _halves(core, phase, n, threshold, grid)
    ):
        return None
    rise, fall = (
        reduce(minimum, [room for room in rooms if room is not None], distance - 1)
        for rooms, distance in ((rises, target - actual), (falls, actual - target))
    )
    return Halving(actual, threshold, port, grid, rise, fall)


def _room(
    guard: Expr, threshold: Ref, actual: Ref, varying: set[str], *, is_rising: bool
) -> Expr | None:
    """The distance that the guard lets `actual` move, if each spike reduces it by its threshold."""
    match guard:
        case Op("gt" | "ge" as name, (room, right)) if right == threshold:
            match room:
                case Op("sub", (bound, rest)) if is_rising and rest == actual:
                    is_linear = names(bound).isdisjoint(varying)
                case Op("sub", (rest, bound)) if not is_rising and rest == actual:
                    is_linear = names(bound).isdisjoint(varying)
                case _:
                    is_linear = not is_rising and room == actual
            if is_linear:
                return room - 1 if name == "gt" else room
    return None


def _halves(core: Core, phase: Phase, n: int, threshold: Ref, grid: Ref) -> bool:
    """Whether each cycle's thresholds halve, down to a power of two that lies on the grid."""
    if threshold.name not in core.tables or grid.name not in core.constants:
        return False
    values = core.tables[threshold.name].values[phase]
    return all(
        all(a == 2 * b for a, b in pairwise(cycle))
        and cycle[-1] >> core.constants[grid.name] > 0
        and cycle[-1].bit_count() == 1
        for cycle in (values[start : start + n] for start in range(0, len(values), n))
    )
