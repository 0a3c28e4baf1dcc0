"""What `diffpc explain` says of a lowered graph, as tables of plain data.

A target adds its own through an optional method, `explain(graph, activity) -> Tables`.
"""

import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from diffpc_compiler.backend.fixed_point import FixedPointEngine
from diffpc_compiler.backend.reference import Interpreter, ReferenceTarget
from diffpc_compiler.ir import (
    INFERENCE,
    PHASES,
    Assign,
    Block,
    Graph,
    Op,
    Phase,
    Synapse,
    expressions,
    flatten,
    walk,
)
from diffpc_compiler.runtime import Batch, chunks

Row: TypeAlias = dict[str, Any]
Tables: TypeAlias = dict[str, list[Row] | str]
"""By title: rows that have the same keys, or a remark."""


@dataclass(frozen=True)
class Activity:
    """What one sample costs, on average, in one kind of run."""

    run: str
    samples: int
    ticks: int
    spikes: float
    synaptic_operations: float
    """Each spike times the number of neurons that it reaches."""
    weight_updates: float
    """The synapses whose plasticity rule ran."""


def explain(engine: FixedPointEngine, data: Batch | None = None) -> Tables:
    graph = engine.graph
    tables: Tables = {
        "phases": [
            {"phase": p, "cycles": s.cycles, "ticks": s.ticks} for p, s in graph.stages.items()
        ],
        "relaxation": list(relaxation_rows(graph)),
        "weights": list(_weights(graph)),
        "registers": [
            {"unit": unit.name, "register": name, "format": str(r.format), "set_by": r.source}
            for unit in graph.units()
            for name, r in unit.registers.items()
        ],
        "operations": [
            {
                "unit": unit.name,
                "phase": phase,
                "each_cycle": operations(program.on_cycle),
                "each_tick": operations(program.on_tick),
            }
            for unit in graph.units()
            for phase, program in unit.programs.items()
        ],
        "synapses": list(map(_synapse, graph.synapses())),
    }
    activity = list(_measure(engine, data)) if data else []
    if activity:
        tables["activity"] = list(map(asdict, activity))
    own = getattr(engine.target, "explain", None)
    return tables | (own(graph, activity) if own else {})


def relaxation_rows(graph: Graph) -> Iterator[Row]:
    """Each layer's rate and precision, and the finest spikes that it sends."""
    network, relaxation = graph.network, graph.network.relaxation
    finest = min(network.thresholds())
    for layer in network.predicted:
        own = graph.formats.layers[layer.name]
        yield {
            "layer": layer.name,
            "gamma": relaxation.gammas.get(layer.name),
            "precision": f"2^{relaxation.precisions[layer.name]}",
            "activity_spike": math.ldexp(finest, -own.activity_scale)
            if layer.role == "hidden"
            else None,
            "error_spike": None
            if layer.role == "passive"
            else math.ldexp(finest, -own.error_scale),
        }


def operations(block: Block) -> int:
    """What one neuron does if it takes every branch: each operator, copy, branch and send."""
    statements = list(flatten(block))
    parts = [part for s in statements for expr in expressions(s) for part in walk(expr)]
    return sum(isinstance(part, Op) for part in parts) + sum(
        not isinstance(s, Assign) or not isinstance(s.value, Op) for s in statements
    )


def _weights(graph: Graph) -> Iterator[Row]:
    for name, shape in graph.network.parameter_shapes().items():
        row: Row = {"name": name, "shape": list(shape), "format": str(graph.formats.weights[name])}
        if graph.factors:
            row["unmasked"] = int(np.count_nonzero(graph.factors.get(name, np.ones(shape))))
        if graph.plasticity:
            row["stored"] = str(rule.format) if (rule := graph.plasticity.get(name)) else "frozen"
        yield row


def _synapse(synapse: Synapse) -> Row:
    c = synapse.connection
    return {
        "from": f"{synapse.sender}.{synapse.port}",
        "to": f"{synapse.receiver}.{synapse.register}",
        "kind": c.kind + ", transposed" * synapse.transposed,
        "weight": "its own" if synapse.weight else c.weight,
        "fan_in": c.fan_out if synapse.transposed else c.fan_in,
        "factor": synapse.factor,
    }


def interpreter(engine: FixedPointEngine) -> FixedPointEngine:
    """The engine's twin on `reference`. All fixed-point targets send the same spikes."""
    return ReferenceTarget().engine(replace(engine.setup, formats=engine.formats))


def _measure(engine: FixedPointEngine, data: Batch) -> Iterator[Activity]:
    network, graph, counter = engine.network, engine.graph, interpreter(engine)
    runs: dict[str, tuple[Phase, ...]] = {"prediction": INFERENCE}
    runs |= {} if data.y is None else {"iteration": PHASES}
    for run, phases in runs.items():
        spikes = reached = updates = 0.0
        for part in chunks(network, len(data)):
            counter.run(data[part], phases)
            machine = counter.machine
            assert isinstance(machine, Interpreter)
            sent, machine.by_neuron = machine.by_neuron, {}
            spikes += sum(int(counts.sum()) for counts in sent.values())
            for s in graph.synapses():
                reached += float(np.sum(sent.get((s.source, s.port), 0) * _reach(graph, s)))
            updates += _updates(counter) if "learn" in phases else 0
        ticks = sum(graph.stages[phase].ticks for phase in phases)
        yield Activity(run, len(data), ticks, *(n / len(data) for n in (spikes, reached, updates)))


def _reach(graph: Graph, synapse: Synapse) -> Any:
    """How many neurons a spike reaches: on average or, under a mask, from each sender."""
    c, size = synapse.connection, graph.network.layer(synapse.source).size
    mean, present = c.operator.products * c.averaged / size, graph.present(synapse)
    if present is None or c.pool:
        return mean * (1 if present is None else present.mean())
    if not synapse.transposed:
        return c.operator.transpose(present * 1.0, np.ones((1, c.operator.outputs)))[0]
    reach = np.zeros(size)
    reach[c.neurons] = c.forward(present * 1.0, np.ones((1, graph.network.layer(c.source).size)))[0]
    return reach


def _updates(engine: FixedPointEngine) -> int:
    """A rule runs where `pre` is not 0, and in every bias."""
    total = 0
    for rule in engine.graph.plasticity.values():
        c, machine, post = rule.connection, engine.machine, engine.machine.read(*rule.update.post)
        active = np.count_nonzero(machine.seen(c, rule.update.pre_register)) if c else len(post)
        total += int(active) * post.shape[1]
    return total
