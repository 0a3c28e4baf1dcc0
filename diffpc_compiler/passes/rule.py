"""The names and the firing rule that state units and error units share."""

from collections.abc import Sequence
from functools import reduce
from operator import and_

from diffpc_compiler.ir import Assign, Block, Const, Expr, Ref, Send, When

GAMMA_FRACTION = 15
"""With no more fraction bits than this, multiplying by any γ fits 32-bit arithmetic."""

x_F, x_T, x_A = Ref("x_F"), Ref("x_T"), Ref("x_A")
e_B, e_T, e_A = Ref("e_B"), Ref("e_T"), Ref("e_A")
T_A, T_e = Ref("T_A"), Ref("T_e")


def track(
    target: Expr,
    actual: Ref,
    threshold: Ref,
    port: str,
    grid: Ref,
    *,
    may_rise: Sequence[Expr] = (),
    may_fall: Sequence[Expr] = (),
) -> Block:
    """Move `actual` one threshold towards `target` if it is further off than that, and say so.

    The spike is worth the threshold, counted in steps of 2**grid.
    """
    worth = threshold >> grid
    return (
        When(
            reduce(and_, may_rise, target - actual > threshold),
            (Assign(actual.name, actual + threshold), Send(port, Const(1), worth)),
        ),
        When(
            reduce(and_, may_fall, actual - target > threshold),
            (Assign(actual.name, actual - threshold), Send(port, Const(-1), worth)),
        ),
    )
