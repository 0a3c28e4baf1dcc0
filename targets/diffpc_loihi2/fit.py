"""Whether a network fits the chip: one named check for each limit of the profile."""

from collections import Counter
from collections.abc import Iterator

from diffpc_compiler.ir import Graph
from diffpc_loihi2.mapper import ChipLimitError, map_cores
from diffpc_loihi2.profile import Profile
from diffpc_loihi2.widths import accumulator_bits, payload_bits, register_bits, weight_settings


def check_fit(graph: Graph, profile: Profile) -> None:
    """Raise `ChipLimitError` at the first limit exceeded. The mapper checks neurons and memory."""
    for check in CHECKS:
        for problem in check(graph, profile):
            raise ChipLimitError(f"{problem} [{check.__name__}]")
    map_cores(graph, profile)


def weight_bits(graph: Graph, profile: Profile) -> Iterator[str]:
    network = graph.network
    for synapse in graph.synapses():
        c = synapse.connection
        if c.weight and (bits := graph.formats.weights[c.weight].bits) > profile.weight_bits:
            setting = weight_settings(graph, [synapse])
            place = network.at(setting.partition(".")[0]) or network.at(c.target)
            yield (
                f"{place}'{c.weight}' has {bits} bits, "
                f"and the chip's weights have {profile.weight_bits}. Lower {setting}"
            )


def plastic_bits(graph: Graph, profile: Profile) -> Iterator[str]:
    for name, plasticity in graph.plasticity.items():
        if plasticity.update.pre and plasticity.format.bits > profile.plastic_bits:
            yield (
                f"{graph.network.at('learn')}each synapse of '{name}' stores "
                f"{plasticity.format.bits} bits, and the chip's store {profile.plastic_bits}. "
                "Lower learn.bits"
            )


def state_bits(graph: Graph, profile: Profile) -> Iterator[str]:
    network, synapses, most = graph.network, graph.synapses(), profile.state_bits
    is_fixed = (network.settings.quantize.state or 0) > most
    for core in graph.cores().values():
        needs = register_bits(graph, core)
        if needs[name := max(needs, key=needs.__getitem__)] > most:
            place = network.at("quantize") if is_fixed else ""
            weights = weight_settings(graph, [s for s in synapses if s.target == core.layer])
            remedy = (
                f"Lower quantize.state to {most}"
                if is_fixed
                else f"Lower schedule.n or {weights}, raise schedule.m, or set "
                f"quantize.state={most} to trade range for width"
            )
            yield (
                f"{place or network.at(core.layer)}{name} of layer '{core.layer}' needs "
                f"{needs[name]} bits, and the chip's states have {most}. {remedy}"
            )


def spike_payload(graph: Graph, profile: Profile) -> Iterator[str]:
    for synapse in graph.synapses():
        for phase, bits in payload_bits(graph, synapse).items():
            if bits > profile.payload_bits:
                yield (
                    f"{graph.network.at(synapse.source)}layer '{synapse.source}' sends {bits}-bit "
                    f"spikes in {phase}, and the chip's carry {profile.payload_bits}. "
                    + _remedy(graph, phase, "schedule.n")
                )


def accumulator_range(graph: Graph, profile: Profile) -> Iterator[str]:
    for synapse in graph.synapses():
        for phase, bits in accumulator_bits(graph, synapse).items():
            if bits > profile.accumulator_bits:
                yield (
                    f"{graph.network.at(synapse.target)}what layer '{synapse.target}' gets from "
                    f"'{synapse.source}' in one tick of {phase} may need {bits} bits, and the "
                    f"chip's accumulators have {profile.accumulator_bits}. "
                    + _remedy(graph, phase, weight_settings(graph, [synapse]))
                )


def synapses_per_pool(graph: Graph, profile: Profile) -> Iterator[str]:
    """A pool's process has one port each way, so a pass must not add a second synapse to it."""
    ways = Counter((s.connection, s.transposed) for s in graph.synapses() if s.connection.pool)
    for (c, _), count in ways.items():
        if count > 1:
            yield (
                f"{graph.network.at(c.target)}{count} synapses cross the pool from '{c.source}' to "
                f"'{c.target}' in one direction. Make the pool a layer of its own"
            )


def _remedy(graph: Graph, phase: str, setting: str) -> str:
    is_graded = phase == "prime" and graph.network.settings.prime.kind == "graded"
    return f"Use `prime ternary`, or lower {setting}" if is_graded else f"Lower {setting}"


CHECKS = weight_bits, plastic_bits, state_bits, spike_payload, accumulator_range, synapses_per_pool
