"""Stochastic firing: a gap below the threshold may send a spike too, the likelier the wider it is.

At full strength the chance is gap / T, so what a neuron sends is right on average, where the
usual rule always falls short. A graded spike is rounded at random in the same way.
"""

from dataclasses import dataclass
from functools import partial

from diffpc_compiler.ir import (
    PHASES,
    Expr,
    Graph,
    Op,
    Ref,
    names,
    random,
    rewrite_block,
    round_shift,
    scale,
)
from diffpc_compiler.passes import Pass, check_range

BITS = 12
SENT = (Ref("x_A"), Ref("e_A"))


@dataclass(frozen=True)
class StochasticFiring(Pass):
    name = "stochastic-firing"
    strength: float = 1.0
    """The share of a threshold over which the chance of firing rises from 0 to 1."""
    seed: int = 0

    def __post_init__(self) -> None:
        check_range(self, strength=(0, 1))

    def apply(self, graph: Graph) -> Graph:
        # Ternary priming is a binary search, in which one stray spike is never made good.
        graph, is_graded = graph.copy(), graph.network.settings.prime.kind == "graded"
        phases = [phase for phase in PHASES if phase != "prime" or is_graded]
        for unit in (unit for unit in graph.units() if unit.kind in ("state", "error")):
            draw = random(graph, unit.layer, f"firing {unit.kind} {self.seed}", bits=BITS)
            dither = partial(rewrite_block, rule=partial(self._dither, draw))
            graph.put(unit.map_blocks(dither, phases))
        return graph

    def _dither(self, draw: Expr, expr: Expr) -> Expr:
        most = round(self.strength * 2**BITS)
        share = draw * most >> BITS
        match expr:
            case Op("gt", (Op("sub", (a, b)) as gap, Ref("T_A" | "T_e") as threshold)):
                # A fall takes the rest of the share, so that it cannot undo a rise on its tick.
                if b in SENT and _is_target(a):
                    return gap > threshold - scale(threshold, share, BITS)
                if a in SENT and _is_target(b):
                    return gap > threshold - scale(threshold, most - share, BITS)
            case Op("round_shift", (value, Ref("x_grid") as grid)):
                return round_shift(value + (share - most // 2 << grid >> BITS), grid)
        return expr


def _is_target(expr: Expr) -> bool:
    """The other distances from x_A are to the bounds of φ."""
    return not names(expr).isdisjoint({"x_T", "x_phi", "e_T"})
