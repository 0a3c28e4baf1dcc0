"""For a stream under `learn local`: a synapse ignores a step that is no larger than a threshold.

The test is on the step before it is rounded, so it skips what `ThresholdedSGD` would.
"""

import math
from dataclasses import dataclass, replace

from diffpc_compiler.ir import Graph, Ref, substitute, where
from diffpc_compiler.passes.base import Pass
from diffpc_compiler.passes.insert_plasticity import PRODUCT, rate

threshold = Ref("threshold")
RATE = where(abs(PRODUCT) > threshold, rate, 0)
"""Noise alone never reaches a stored bit, so at a rate of 0 a synapse stays as it is."""
BEYOND_ANY_STEP = 2**62


@dataclass(frozen=True)
class SkipSmallSteps(Pass):
    name = "skip-small-steps"
    threshold: float

    def apply(self, graph: Graph) -> Graph:
        graph = graph.copy()
        for name, old in graph.plasticity.items():
            unit = math.ldexp(old.format.step, -old.constants["shift"])
            least = min(
                self.threshold * graph.network.parameter_gains[name] / unit, BEYOND_ANY_STEP
            )
            graph.plasticity[name] = replace(
                old,
                rule=substitute(old.rule, {rate.name: RATE}),
                constants={**old.constants, threshold.name: int(least)},
            )
        return graph
