"""Ticks run in closed form only where that is exactly what they do."""

from dataclasses import replace

import pytest

import diffpc_compiler as dpc
from diffpc_compiler.ir import Assign, Ref
from diffpc_compiler.passes.rule import track
from diffpc_numba.codegen.halving import halving_of

x_T, x_A, x_F, T_A, x_grid = map(Ref, ("x_T", "x_A", "x_F", "T_A", "x_grid"))
PLAIN = UP, DOWN = track(x_T, x_A, T_A, "s_A", x_grid)


def tracking(target=x_T, threshold=T_A, grid=x_grid, **guards):
    return track(target, x_A, threshold, "s_A", grid, **guards)


def halving(block, *, thresholds=(8, 4, 2, 8, 4, 2), grid=1):
    """For a layer with two cycles of three ticks."""
    graph = dpc.compile("input x: 2\nlayer a = dense(x, 2)\noutput y = dense(a, 2)").graph
    core = graph.core("a")
    tables = {**core.tables, "T_A": replace(core.tables["T_A"], values={"relax": thresholds})}
    core = replace(core, tables=tables, constants={**core.constants, "x_grid": grid})
    return halving_of(block, core, "relax", 3)


def test_tracking_under_thresholds_that_halve_is_recognised():
    assert halving(PLAIN) == (x_A, T_A, "s_A", x_grid, x_T - x_A - 1, x_A - x_T - 1)
    assert halving(PLAIN, thresholds=(16, 8, 4, 8, 4, 2))
    assert halving(tracking(may_rise=[x_F - x_A > T_A], may_fall=[x_A >= T_A]))


@pytest.mark.parametrize(
    "thresholds",
    [(8, 4, 2, 8, 4, 4), (12, 6, 3) * 2, (4, 2, 1) * 2, (0,) * 6, (-8, -4, -2) * 2],
    ids=["a later cycle", "no power of two", "off the grid", "zero", "negative"],
)
def test_other_thresholds_are_refused(thresholds):
    assert halving(PLAIN, thresholds=thresholds) is None


REFUSED = {
    "one direction": (UP,),
    "the other order": (DOWN, UP),
    "a third statement": (*PLAIN, Assign("x_F", x_A)),
    "more done on a fall": (UP, replace(DOWN, body=(*DOWN.body, Assign("x_F", x_A)))),
    "a fall to another target": (UP, tracking(x_F)[1]),
    "a target that follows x_A": tracking(x_T + x_A),
    "a target that follows a table": tracking(x_T + T_A),
    "a threshold in a register": tracking(threshold=x_F),
    "a grid in a register": tracking(grid=x_F),
    "a bound that follows x_A": tracking(may_rise=[x_A + x_A - x_A > T_A]),
    "a bound that follows a table": tracking(may_rise=[T_A - x_A > T_A]),
    "room that a rise widens": tracking(may_rise=[x_A >= T_A]),
    "room that a fall widens": tracking(may_fall=[x_F - x_A >= T_A]),
    "a guard with no threshold": tracking(may_fall=[x_A > 0]),
}


@pytest.mark.parametrize("name", REFUSED)
def test_other_ticks_are_refused(name):
    assert halving(REFUSED[name]) is None
