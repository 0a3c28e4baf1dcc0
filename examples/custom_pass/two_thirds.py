"""Fire when the gap passes ⅔ of the threshold, where the paper waits for all of it.

A spike may then overshoot by ⅓ of its threshold, and the next tick's spike can come back. Cycles
end nearer their targets, at the cost of a few more spikes.

    diffpc verify examples/digits.dpc --passes +examples/custom_pass/two_thirds.py:TwoThirds
"""

from dataclasses import dataclass

from diffpc_compiler.ir import Expr, Graph, Op, Ref, names
from diffpc_compiler.passes import Pass

TARGETS = {"x_T", "x_phi", "e_T"}


@dataclass(frozen=True)
class TwoThirds(Pass):
    name = "two-thirds"

    def apply(self, graph: Graph) -> Graph:
        return graph.rewrite(fire_early)


def fire_early(expr: Expr) -> Expr:
    """gap > T becomes 3 · gap > 2 · T."""
    match expr:
        # Only a gap reads a target. The other tests against T keep x_A within φ's range.
        case Op("gt", (gap, Ref("T_A" | "T_e") as threshold)) if names(gap) & TARGETS:
            return 3 * gap > 2 * threshold
    return expr
