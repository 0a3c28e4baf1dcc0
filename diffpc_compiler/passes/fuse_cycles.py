"""Deliver each cycle's spikes together, when the cycle ends.

Accumulators are exact, so the order in which spikes are added to them does not matter. If they
are looked at only on a cycle's first tick, n synaptic passes become one, and every register has
the same bits at each cycle's boundary. A phase that fails the check runs tick by tick.

Nothing else that a tick reads depends on when spikes arrive: a random number is keyed by its tick,
and memories, masks and weights change only between samples.
"""

from dataclasses import dataclass, replace

from diffpc_compiler.formats import MESSAGE_BITS
from diffpc_compiler.ir import Graph, Phase, reads, sends, writes
from diffpc_compiler.ir.ranges import payload
from diffpc_compiler.passes.base import Pass


@dataclass(frozen=True)
class FuseCycles(Pass):
    name = "fuse-cycles"

    def apply(self, graph: Graph) -> Graph:
        graph = graph.copy()
        for phase, stage in graph.stages.items():
            if stage.n > 1 and can_fuse(graph, phase):
                graph.stages[phase] = replace(stage, fused=True)
        return graph


def can_fuse(graph: Graph, phase: Phase) -> bool:
    return all(
        _ticks_leave_accumulators_alone(graph, layer.name, phase)
        and _summed_spikes_fit_a_message(graph, layer.name, phase)
        for layer in graph.network.layers
    )


def _ticks_leave_accumulators_alone(graph: Graph, layer: str, phase: Phase) -> bool:
    on_tick = graph.program(layer, phase).on_tick
    return not graph.accumulators(layer) & (reads(on_tick) | writes(on_tick))


def _summed_spikes_fit_a_message(graph: Graph, layer: str, phase: Phase) -> bool:
    core, n = graph.core(layer), graph.stages[phase].n
    ports = sends(core.programs[phase].on_tick)
    return all((n * payload(core, phase, port)).bit_length() < MESSAGE_BITS for port in ports)
