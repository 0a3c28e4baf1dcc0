"""How many bits each value needs on the chip, from the IR's range analysis."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from diffpc_compiler.ir import (
    INFERENCE,
    PHASES,
    Assign,
    Core,
    Graph,
    Phase,
    Reduce,
    Send,
    Synapse,
    assigned,
    bounds,
    evaluate,
    flatten,
    intervals,
    sends,
)


def signed_bits(magnitude: int) -> int:
    return magnitude.bit_length() + 1


def register_bits(graph: Graph, core: Core) -> dict[str, int]:
    """Each register's format, or fewer bits where its assignments are proved to need fewer."""
    reach = dict.fromkeys(core.registers, 0)
    for phase, program in core.programs.items():
        for statement in flatten(program.statements):
            if isinstance(statement, Assign | Reduce):
                magnitude = assigned(statement, core, phase).magnitude
                reach[statement.register] = max(reach[statement.register], magnitude)
    accumulators = graph.accumulators(core.layer)
    return {
        name: min(format.bits, signed_bits(reach[name]))
        if core.registers[name].source == "program" and name not in accumulators
        else format.bits
        for name, format in core.formats.items()
    }


def worths(graph: Graph, synapse: Synapse) -> dict[Phase, list[int]]:
    """The worth of the synapse's spike on each tick of each sending phase, or 0 if none is sent."""
    core, found = graph.core(synapse.source), {}
    for phase, program in core.programs.items():
        worth, stage = sends(program.statements).get(synapse.port), graph.stages[phase]
        if worth is not None:
            found[phase] = [
                int(evaluate(worth, core.uniforms(phase, tick))) * program.runs_in(tick // stage.n)
                for tick in range(stage.ticks)
            ]
    return found


def pool_gain(graph: Graph, synapse: Synapse, phase: Phase) -> int:
    """The factor by which a pool enlarges a spike before it reaches the weights.

    It is 1, except in priming, when a max-pool applies the spikes' worth itself.
    """
    if synapse.connection.has_winners and not synapse.transposed and phase in INFERENCE:
        return max(map(abs, worths(graph, synapse).get(phase, [1])))
    return 1


def largest_messages(graph: Graph, synapse: Synapse) -> dict[Phase, int]:
    """The largest magnitude that reaches the synapse's weights, in each phase that sends."""
    core, found = graph.core(synapse.source), {}
    for phase in PHASES:
        statements, known = flatten(core.programs[phase].statements), intervals(core, phase)
        sent = [s.spike for s in statements if isinstance(s, Send) and s.port == synapse.port]
        if largest := max((bounds(spike, known).magnitude for spike in sent), default=0):
            found[phase] = largest * pool_gain(graph, synapse, phase)
    return found


def payload_bits(graph: Graph, synapse: Synapse) -> dict[Phase, int]:
    return {phase: signed_bits(size) for phase, size in largest_messages(graph, synapse).items()}


def largest_weight(graph: Graph, synapse: Synapse) -> int:
    name = synapse.connection.weight
    return graph.formats.weights[name].limit if name else 1


def weight_settings(graph: Graph, synapses: Iterable[Synapse]) -> str:
    """The settings that give these synapses' weights their bits, for a refusal to name."""
    owners = {c.weight: graph.network.layer(c.target) for c in graph.network.connections}
    layers = (owners[s.connection.weight] for s in synapses if s.connection.weight)
    settings = {f"{layer.name}.bits" if layer.bits else "quantize.weights" for layer in layers}
    return " or ".join(sorted(settings)) or "quantize.weights"


def fan_in(synapse: Synapse) -> int:
    """The most senders that reach one receiving neuron through the synapse."""
    return synapse.connection.fan_out if synapse.transposed else synapse.connection.fan_in


def remaining(graph: Graph, synapse: Synapse) -> NDArray[np.int64] | None:
    """How many weights a mask leaves to each receiver of the operator, or to each channel of them.

    It is None if no weight is masked. A pool is not counted.
    """
    if (present := graph.present(synapse)) is None:
        return None
    operator = synapse.connection.operator
    groups, present = operator.groups, operator.outputs_first(present)
    kernels = present.reshape(groups, len(present) // groups, present.shape[1], -1)
    counts: Any = kernels.sum(axis=(1 if synapse.transposed else 2, 3))
    return np.ravel(counts)


def masked_fan_in(graph: Graph, synapse: Synapse) -> int:
    """`fan_in`, counting only the weights that remain."""
    c, most = synapse.connection, fan_in(synapse)
    if (counts := remaining(graph, synapse)) is None:
        return most
    pooled = most // (c.operator.fan_out if synapse.transposed else c.operator.fan_in)
    return min(most, int(counts.max()) * pooled)


def worst_sums(graph: Graph, synapse: Synapse) -> dict[Phase, int]:
    """The largest Σ weight · spike of one tick, were every sender and weight at its limit."""
    gain = masked_fan_in(graph, synapse) * largest_weight(graph, synapse)
    return {phase: gain * size for phase, size in largest_messages(graph, synapse).items()}


def accumulator_bits(graph: Graph, synapse: Synapse) -> dict[Phase, int]:
    """The width that holds one tick's sum: the worst case, or all that its register could take.

    The worst case of graded spikes is far beyond any register, so there the register decides. A
    sum that is larger still stops the run.
    """
    limit = graph.core(synapse.target).formats[synapse.register].limit // (synapse.factor or 1)
    return {p: signed_bits(min(worst, limit)) for p, worst in worst_sums(graph, synapse).items()}
