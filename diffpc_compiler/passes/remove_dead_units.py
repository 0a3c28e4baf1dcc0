"""Remove whatever cannot affect a register that the host reads.

The output's activity spikes go nowhere, and nor do the error spikes of a layer that hears only
from the input. Their firing rules, registers and thresholds go, and any unit left empty.
"""

from dataclasses import dataclass, replace
from functools import partial

from diffpc_compiler.ir import (
    Assign,
    Block,
    Graph,
    Reduce,
    Require,
    Send,
    Statement,
    Unit,
    When,
    reads,
    transform,
)
from diffpc_compiler.passes.base import Pass

Live = dict[str, set[str]]
"""Each layer's registers, constants, tables and ports that matter."""


@dataclass(frozen=True)
class RemoveDeadUnits(Pass):
    name = "remove-dead-units"

    def apply(self, graph: Graph) -> Graph:
        live = _live_names(graph)
        result = graph.map_units(lambda unit: _keep(unit, live[unit.layer]))
        for synapse in result.synapses():
            if synapse.register not in live[synapse.target]:
                result.remove(synapse)
        for unit in result.units():
            if not (unit.registers or unit.constants or unit.tables or unit.programs):
                result.remove(unit)
        return result


def _live_names(graph: Graph) -> Live:
    live: Live = {layer.name: set() for layer in graph.network.layers}
    units, synapses = graph.units(), graph.synapses()
    learning = (name for name, register in graph.memories().items() if register.change)
    for layer, register in (*graph.observed(), *graph.bindings.fed(), *learning):
        live[layer].add(register)
    count = -1
    while count != (count := sum(map(len, live.values()))):
        for unit in units:
            for program in unit.programs.values():
                live[unit.layer] |= reads(_useful(program.statements, live[unit.layer]))
        for synapse in synapses:
            if synapse.register in live[synapse.target]:
                live[synapse.source].add(synapse.port)
    return live


def _useful(block: Block, live: set[str]) -> Block:
    def keep(statement: Statement) -> Statement | None:
        match statement:
            case Assign(name) | Reduce(name) | Send(name):
                return statement if name in live else None
            case Require() | When():
                return statement

    return transform(block, keep)


def _keep(unit: Unit, live: set[str]) -> Unit:
    return replace(
        unit.map_blocks(partial(_useful, live=live)),
        registers={name: r for name, r in unit.registers.items() if name in live},
        constants={name: c for name, c in unit.constants.items() if name in live},
        tables={name: t for name, t in unit.tables.items() if name in live},
        lookups={name: t for name, t in unit.lookups.items() if name in live},
    )
