"""The names and the pieces of the rule that more than one pass needs."""

from collections.abc import Sequence
from functools import reduce
from operator import and_

from diffpc_compiler.formats import GAIN_FRACTION
from diffpc_compiler.ir import Assign, Block, Const, Expr, Ref, Send, When, round_shift, scale
from diffpc_compiler.ir.expr import as_expr
from diffpc_compiler.network import Layer
from diffpc_compiler.passes.terms import Terms

GAMMA_FRACTION = 15
"""With no more fraction bits than this, multiplying by any γ fits 32-bit arithmetic."""

x_F, x_T, x_A = Ref("x_F"), Ref("x_T"), Ref("x_A")
e_B, e_T, e_A = Ref("e_B"), Ref("e_T"), Ref("e_A")
T_A, T_e = Ref("T_A"), Ref("T_e")
pre, post, gain = Ref("pre"), Ref("post"), Ref("gain")
x_grid, x_phi, e_shift = Ref("x_grid"), Ref("x_phi"), Ref("e_shift")
ACTIVITY_PORT, ERROR_PORT = "s_A", "s_e"


def dropped(layer: Layer, value: Expr) -> Expr:
    """The value times the neuron's gain: 0 or 1 / (1 − p) in training, and otherwise 1."""
    return scale(value, abs(gain), GAIN_FRACTION) if layer.dropout else value


def feedback(layer: Layer, at: Expr) -> Expr:
    """φ′(at) · e_B"""
    heard = dropped(layer, round_shift(e_B, Ref("e_B_shift")))
    return as_expr(layer.activation.ir_backward(at, heard, Terms(layer.activation)))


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
