"""The terms in which activations and losses write their IR forms, and the tables that they read.

A table's argument and result have `POINT` fraction bits, whatever the layer's own format. So one
table serves every layer, and its arithmetic fits 32 bits.
"""

import math
from dataclasses import dataclass

import numpy as np

from diffpc_compiler.ir import Expr, Ref, lookup, maximum, minimum, round_shift, scale, where
from diffpc_compiler.network import Activation
from diffpc_compiler.network.activations import TABLE_REACH, TABLE_STEP

POINT, ENTRY_FRACTION, FACTOR_FRACTION = 13, 16, 15
BETWEEN = POINT + int(math.log2(TABLE_STEP))
"""The bits of an argument that lie between two entries."""
SLOPE_FRACTION = ENTRY_FRACTION - (POINT - BETWEEN)
"""With this many fraction bits, a slope is the difference of two entries."""

values, slopes = Ref("phi"), Ref("phi_slope")
x_reach, x_up, x_down = Ref("x_reach"), Ref("x_up"), Ref("x_down")


@dataclass(frozen=True)
class Terms:
    """The `Builder` for a layer with this activation."""

    activation: Activation

    constant, where = staticmethod(Ref), staticmethod(where)

    def times(self, value: Expr, factor: float) -> Expr:
        return scale(value, round(math.ldexp(factor, FACTOR_FRACTION)), FACTOR_FRACTION)

    def interpolate(self, x: Expr) -> Expr:
        place = _place(x)
        index = place >> BETWEEN
        line = (lookup(values, index) << BETWEEN) + lookup(slopes, index) * (
            place - (index << BETWEEN)
        )
        return round_shift(round_shift(line, ENTRY_FRACTION + BETWEEN - POINT) << x_down, x_up)

    def times_slope(self, x: Expr, value: Expr) -> Expr:
        slope = lookup(slopes, _place(x) >> BETWEEN)
        if min(self.lookups()[slopes.name]) >= 0:
            return scale(value, slope, SLOPE_FRACTION)
        return scale(where(slope < 0, -value, value), abs(slope), SLOPE_FRACTION)

    def lookups(self) -> dict[str, tuple[int, ...]]:
        """The tables that these terms read."""
        if (table := self.activation.table()) is None:
            return {}
        entries = np.rint(np.ldexp(table, ENTRY_FRACTION)).astype(np.int64)
        return {
            values.name: tuple(entries[:-1].tolist()),
            slopes.name: tuple(np.diff(entries).tolist()),
        }


def shifts(fraction: int) -> dict[str, int]:
    """The constants that take a state with this many fraction bits to a table's. One is 0."""
    return {x_up.name: max(0, POINT - fraction), x_down.name: max(0, fraction - POINT)}


def _place(x: Expr) -> Expr:
    """How far x is from a table's first entry."""
    within = minimum(maximum(x, -x_reach), x_reach)
    return round_shift(within << x_up, x_down) + (TABLE_REACH << POINT)
