"""Code generation: the source of each generated module, and the wiring between the layers."""

import re

from diffpc_compiler.backend import Code, literal_module
from diffpc_compiler.ir import Core, Graph, Require, Synapse, flatten
from diffpc_loihi2.layer_source import layer_source, plasticity_source
from diffpc_loihi2.operators import lowering
from diffpc_loihi2.runtime.specs import Link, PlasticitySpec, Population, Wiring
from diffpc_loihi2.widths import largest_weight, pool_gain, worst_sums, worths

MAX_DENSE_SUM = 2**30 - 1
"""The largest sum that Lava's `Dense` holds: it adds doubled weights in 32 bits."""


def generate(graph: Graph, accumulator_bits: int) -> tuple[Wiring, dict[str, str]]:
    """The wiring, and the source of each module by its name."""
    populations, sources = [], {"components": _components_source(graph)}
    for number, core in enumerate(graph.cores().values()):
        populations.append(population := _population(graph, core, number))
        sources[population.module] = layer_source(graph, core, population)
    if graph.plasticity:
        sources["plasticity"] = plasticity_source(graph)
    rules = tuple(_rule(graph, name) for name in graph.plasticity)
    ticks = {phase: stage.ticks for phase, stage in graph.stages.items()}
    return Wiring(ticks, tuple(populations), rules, graph.streaming, accumulator_bits), sources


def _rule(graph: Graph, name: str) -> PlasticitySpec:
    rule, used = graph.plasticity[name], graph.formats.weights[name]
    c = rule.connection
    pool = graph.network.connections.index(c) if c and c.pool else None
    return PlasticitySpec(name, rule.update, rule.format.fraction - used.fraction, pool)


def _components_source(graph: Graph) -> str:
    """A module that imports only the classes in use, so that a package carries no others."""
    lowerings = [lowering(graph, s) for layer in graph.cores() for s in _incoming(graph, layer)]
    classes = {each.synapse: each.module for each in lowerings}
    if any(c.pool for c in graph.network.connections):
        classes["PoolProcess"] = "pool"
    if graph.plasticity:
        classes["PlasticityProcess"] = "plasticity"
    return literal_module(
        "The process classes that this network uses, and the synapse of each link in turn.",
        {"SYNAPSES": [Code(each.synapse) for each in lowerings]},
        [f"from diffpc_loihi2.runtime.{m} import {name}" for name, m in sorted(classes.items())],
    )


def _population(graph: Graph, core: Core, number: int) -> Population:
    statements = flatten(s for program in core.programs.values() for s in program.statements)
    factors = (name for rule in graph.plasticity.values() for name in rule.update)
    ports = sorted({*core.ports(), *(s.port for s in graph.synapses() if s.source == core.layer)})
    return Population(
        layer=core.layer,
        module=f"layer_{number}_{_identifier(core.layer)}",
        size=core.size,
        limits={name: format.limit for name, format in core.formats.items()},
        fed=tuple(name for name, r in core.registers.items() if r.source == "sample"),
        loaded={name: r.source for name, r in core.registers.items() if r.is_loaded},
        factors=tuple(sorted({name[1] for name in factors if name and name[0] == core.layer})),
        ports={port: _spike_sum_limit(graph, core, port) for port in ports},
        links=tuple(
            _link(graph, synapse, n) for n, synapse in enumerate(_incoming(graph, core.layer))
        ),
        requirements=tuple(s.message for s in statements if isinstance(s, Require)),
    )


def _incoming(graph: Graph, layer: str) -> list[Synapse]:
    return [synapse for synapse in graph.synapses() if synapse.target == layer]


def _link(graph: Graph, synapse: Synapse, number: int) -> Link:
    assert synapse.factor
    return Link(
        connection=graph.network.connections.index(synapse.connection),
        transposed=synapse.transposed,
        port=synapse.port,
        inlet=f"from_{_identifier(synapse.source)}_{number}_",
        register=synapse.register,
        factor=synapse.factor,
        worth=worths(graph, synapse),
        own_weight=synapse.weight_name,
    )


def _spike_sum_limit(graph: Graph, core: Core, port: str) -> int | None:
    """The Σ|spike| up to which none of the port's synapses can wrap, or None if none ever can."""
    gains = [
        largest_weight(graph, synapse)
        * pool_gain(graph, synapse, phase)
        * (synapse.connection.pool.window.overlap if synapse.connection.pool else 1)
        for synapse in graph.synapses()
        if (synapse.source, synapse.port) == (core.layer, port)
        for phase, worst in worst_sums(graph, synapse).items()
        if worst > MAX_DENSE_SUM
    ]
    return max(1, MAX_DENSE_SUM // max(gains)) if gains else None


def _identifier(name: str) -> str:
    return re.sub(r"\W", "_", name, flags=re.ASCII)[:40]
