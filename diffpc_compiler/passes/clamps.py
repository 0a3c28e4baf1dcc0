"""An output's clamp, with the integer softmax and sigmoid that cross-entropy needs.

Both read a table over [−16, 0] whose first entry is exactly 0. So a sample that is fitted leaves
no error at all, where a small constant one would make Adam push its logits for ever.
"""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from diffpc_compiler.ir import (
    Assign,
    Block,
    Expr,
    Format,
    Reduce,
    Ref,
    Register,
    Statement,
    lookup,
    round_shift,
    scale,
    where,
)
from diffpc_compiler.network import Layer, Sigmoid
from diffpc_compiler.network.activations import TABLE_REACH, TABLE_STEP
from diffpc_compiler.passes.rule import x_F, x_T
from diffpc_compiler.passes.terms import (
    BETWEEN,
    FACTOR_FRACTION,
    Terms,
    interpolated,
    place_of,
    tabulated,
    within,
    x_reach,
)

FINE = 22
"""The fraction bits of these tables: the most with which interpolating fits 32 bits."""
HALF = FINE // 2
"""Odds are summed in two halves of this many bits, so that each sum fits a 24-bit register."""
TOTAL = 16
"""The fraction bits of the whole sum."""
ARGUMENTS = np.arange(-2 * TABLE_REACH, 2 * TABLE_STEP, TABLE_STEP)

y, p_up, p_down = Ref("y"), Ref("p_up"), Ref("p_down")


@dataclass(frozen=True)
class ClampTerms(Terms):
    """The `ClampBuilder` for an output. It collects what its terms need to have run first."""

    size: int
    statements: list[Statement] = field(default_factory=list)
    registers: dict[str, Register] = field(default_factory=dict)
    tables: dict[str, tuple[int, ...]] = field(default_factory=dict)

    def sigmoid(self, x: Expr) -> Expr:
        """sigmoid(x) = 1 − sigmoid(−x), so half of the curve serves."""
        tail = self._curve("tail", Sigmoid().value(ARGUMENTS), -abs(x))
        return round_shift(where(x > 0, (1 << FINE) - tail, tail) << p_up, p_down)

    def softmax(self, x: Expr) -> Expr:
        """odds / Σ odds, where odds = exp(x − max x).

        The sum is mantissa · 2**octave, so dividing is a table's 1 / mantissa and then a shift.
        """
        top = self._set(Reduce("x_top", "max", x))
        odds = self._curve("odds", np.exp(ARGUMENTS), x - top)
        upper = within(odds, 1 << FINE) >> HALF
        lower = within(odds - (upper << HALF), (1 << HALF) - 1)
        sums = Format(1 + (self.size << HALF).bit_length(), HALF)
        high = self._set(Reduce("odds_high", "sum", upper), sums)
        low = self._set(Reduce("odds_low", "sum", lower), Format(sums.bits, FINE))
        total = (high << TOTAL - HALF) + round_shift(low, FINE - TOTAL)

        self.tables["octaves"] = tuple(max(n, 1).bit_length() - 1 for n in range(self.size + 1))
        octave = lookup(Ref("octaves"), within(total >> TOTAL, Ref("classes")))
        excess = within(round_shift(total, octave) - (1 << TOTAL), 1 << TOTAL)
        place = self._set(Assign("mantissa", excess), Format(TOTAL + 2, TOTAL))
        steps = 1 << TOTAL - BETWEEN
        self.tables.update(tabulated("inverse", steps / np.arange(steps, 2 * steps + 2), FINE))
        line = interpolated("inverse", within(place, 1 << TOTAL))
        share = scale(odds, round_shift(line, FINE + BETWEEN - FACTOR_FRACTION), FACTOR_FRACTION)
        return round_shift(share << p_up, p_down + octave)

    def _curve(self, name: str, values: NDArray[Any], x: Expr) -> Ref:
        """A register with the function that has these values at `ARGUMENTS`, for x ≤ 0."""
        self.tables.update(tabulated(f"{name}_at", values, FINE))
        value = round_shift(interpolated(f"{name}_at", place_of(x + x_reach)), BETWEEN)
        return self._set(Assign(name, value), Format(FINE + 2, FINE))

    def _set(self, statement: Assign | Reduce, format: Format | None = None) -> Ref:
        self.statements.append(statement)
        self.registers[statement.register] = Register(format)
        return Ref(statement.register)


def clamp(layer: Layer, nudge: float) -> tuple[Block, ClampTerms]:
    """The statements that set an output's x_T, and the terms that declare what they use."""
    terms = ClampTerms(layer.activation, layer.size)
    state = layer.loss.ir_nudged(x_F, y, nudge, terms)
    return (*terms.statements, Assign(x_T.name, state)), terms


def clamp_constants(layer: Layer, fraction: int) -> dict[str, int]:
    """The constants that a clamp may read, for a state with this many fraction bits."""
    return {
        x_reach.name: round(math.ldexp(TABLE_REACH, fraction)),
        p_up.name: max(0, fraction - FINE),
        p_down.name: max(0, FINE - fraction),
        "classes": layer.size,
    }
