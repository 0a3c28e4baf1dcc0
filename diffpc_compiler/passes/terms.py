"""The terms in which activations and losses write their IR forms, and the tables that they read.

A table's argument and result have `POINT` fraction bits, whatever the layer's own format. So one
table serves every layer, and its arithmetic fits 32 bits.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from diffpc_compiler.ir import Expr, Ref, lookup, maximum, minimum, round_shift, scale, where
from diffpc_compiler.network import Activation
from diffpc_compiler.network.activations import TABLE_REACH, TABLE_STEP

POINT, ENTRY_FRACTION, FACTOR_FRACTION = 13, 16, 15
BETWEEN = POINT + int(math.log2(TABLE_STEP))
"""The bits of an argument that lie between two entries."""
SLOPE_FRACTION = ENTRY_FRACTION - (POINT - BETWEEN)
"""With this many fraction bits, a slope is the difference of two entries."""

PHI = "phi"
slopes = Ref(f"{PHI}_slope")
x_reach, x_up, x_down = Ref("x_reach"), Ref("x_up"), Ref("x_down")


@dataclass(frozen=True)
class Terms:
    """The `Builder` for a layer with this activation."""

    activation: Activation

    constant, where = staticmethod(Ref), staticmethod(where)

    def times(self, value: Expr, factor: float) -> Expr:
        return scale(value, round(math.ldexp(factor, FACTOR_FRACTION)), FACTOR_FRACTION)

    def interpolate(self, x: Expr) -> Expr:
        line = interpolated(PHI, place_of(x))
        return round_shift(round_shift(line, ENTRY_FRACTION + BETWEEN - POINT) << x_down, x_up)

    def times_slope(self, x: Expr, value: Expr) -> Expr:
        slope = lookup(slopes, place_of(x) >> BETWEEN)
        if min(self.lookups()[slopes.name]) >= 0:
            return scale(value, slope, SLOPE_FRACTION)
        return scale(where(slope < 0, -value, value), abs(slope), SLOPE_FRACTION)

    def lookups(self) -> dict[str, tuple[int, ...]]:
        """The tables that these terms read."""
        if (table := self.activation.table()) is None:
            return {}
        return tabulated(PHI, table, ENTRY_FRACTION)


def tabulated(name: str, values: NDArray[Any], fraction: int) -> dict[str, tuple[int, ...]]:
    """The two lookups that `interpolated` reads. The last value only gives the last slope."""
    entries = np.rint(np.ldexp(values, fraction)).astype(np.int64)
    return {name: tuple(entries[:-1].tolist()), f"{name}_slope": tuple(np.diff(entries).tolist())}


def interpolated(name: str, place: Expr) -> Expr:
    """The line between a table's two nearest entries, with `BETWEEN` more fraction bits."""
    index = place >> BETWEEN
    rise = lookup(Ref(f"{name}_slope"), index) * within(
        place - (index << BETWEEN), (1 << BETWEEN) - 1
    )
    return (lookup(Ref(name), index) << BETWEEN) + rise


def within(value: Expr, most: Expr | int) -> Expr:
    """The value, which lies from 0 to `most`, in a form from which range analysis can tell."""
    return minimum(maximum(value, 0), most)


def shifts(fraction: int) -> dict[str, int]:
    """The constants that take a state with this many fraction bits to a table's. One is 0."""
    return {x_up.name: max(0, POINT - fraction), x_down.name: max(0, fraction - POINT)}


def place_of(x: Expr) -> Expr:
    """How far x is from a table's first entry."""
    held = minimum(maximum(x, -x_reach), x_reach)
    return round_shift(held << x_up, x_down) + (TABLE_REACH << POINT)
