"""Give each phase its length, and each layer a table of its thresholds.

The three schedules (cyclic, cyclic decay and constant decay) differ only in these tables.
"""

import math
from dataclasses import dataclass

from diffpc_compiler.ir import PHASES, Graph, Phase, Stage, Table, Unit
from diffpc_compiler.passes.base import Pass


@dataclass(frozen=True)
class InsertSchedulers(Pass):
    name = "insert-schedulers"

    def apply(self, graph: Graph) -> Graph:
        graph, network = graph.copy(), graph.network
        relaxation, prime = network.relaxation, network.settings.prime
        grid = graph.formats.threshold_grid

        def thresholds(cycles: int) -> tuple[int, ...]:
            return tuple(round(math.ldexp(t, grid)) for t in network.thresholds(cycles))

        graph.stages = dict.fromkeys(PHASES, Stage())
        graph.stages["relax"] = Stage(relaxation.cycles, relaxation.n)
        errors: dict[Phase, tuple[int, ...]] = {"relax": thresholds(relaxation.cycles)}
        activity = dict(errors)
        if prime.kind == "ternary":
            graph.stages["prime"] = Stage(prime.cycles, relaxation.n)
            activity["prime"] = thresholds(prime.cycles)
        else:  # a graded spike crosses one connection a tick
            graph.stages["prime"] = Stage(network.depth + 1)
        for layer in network.layers:
            tables = {
                "T_A": Table(activity, grid + graph.formats.layers[layer.name].activity_scale)
            }
            if not layer.is_fed:
                tables["T_e"] = Table(errors, graph.formats.error_grid(layer.name))
            graph.put(Unit(layer.name, "scheduler", tables=tables))
        return graph
