"""Which format widens when a register that a user's pass added overflows."""

from dataclasses import dataclass

import numpy as np
import pytest

import diffpc_compiler as dpc
from diffpc_compiler.ir import Assign, Const, Program, Register, Unit
from diffpc_compiler.passes import Pass

NET = "input x: 2\nlayer h = dense(x, 2)\noutput y = dense(h, 2)"
X = np.ones((1, 2))
STATE = dpc.compile(NET, "reference").formats.layers["h"].state


@dataclass(frozen=True)
class Hoard(Pass):
    """Adds a register whose value is just too large for the first state format."""

    name = "hoard"
    follows_state: bool

    def apply(self, graph):
        graph = graph.copy()
        format = graph.formats.layers["h"].state if self.follows_state else STATE
        program = Program((Assign("hoard", Const(STATE.limit + 1)),))
        graph.put(
            Unit(
                "h",
                "hoard",
                {"hoard": Register(format, observed=True)},
                programs={"reset": program},
            )
        )
        return graph


@pytest.mark.parametrize("target", ["numba", "reference"])
def test_a_register_in_the_state_format_widens_it(target):
    model = dpc.compile(NET, target, passes=Hoard(follows_state=True))
    np.testing.assert_array_equal(model.predict(X), dpc.compile(NET, "reference").predict(X))
    assert model.formats.layers["h"].state.bits > STATE.bits


def test_a_format_of_its_own_widens_alone_even_if_it_equals_the_state_format():
    model = dpc.compile(NET, "reference", passes=Hoard(follows_state=False))
    model.predict(X)
    assert model.formats.layers["h"].state == STATE
    assert model.graph.format(("h", "hoard")).bits > STATE.bits
