"""Placing layers on cores, and cores on chips.

A neuron lives with its registers and its incoming weights, so a layer is cut into runs of neurons
that fill a core. A neuron whose weights alone overfill one is split by its inputs: each part sums
its share on a core of its own. A max-pool is a population too, because it keeps totals.
"""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from diffpc_compiler.ir import Core, Graph, Synapse
from diffpc_compiler.runtime import CompileError
from diffpc_loihi2.operators import OPERATORS
from diffpc_loihi2.profile import Profile
from diffpc_loihi2.widths import register_bits, weight_settings


class ChipLimitError(CompileError):
    """The network exceeds one of the chip's limits."""


@dataclass(frozen=True)
class Placement:
    """The contents of one core."""

    chip: int
    core: int
    layer: str
    kind: str
    """`units`, `partial sums` or `max-pool`."""
    first_neuron: int
    neurons: int
    synapses: int
    """The number of stored weights. A kernel counts once, however many neurons share it."""
    bytes: int


class WeightStorage(NamedTuple):
    """One synapse's storage: `each` weights for every run of `shared` neurons among `neurons`."""

    neurons: range
    shared: int
    each: int
    bits: int

    def held(self, first: int, stop: int) -> int:
        """The number of weights that the neurons from `first` to `stop` need."""
        low, high = max(first, self.neurons.start), min(stop, self.neurons.stop)
        runs = [(neuron - self.neurons.start) // self.shared for neuron in (low, high - 1)]
        return (runs[1] - runs[0] + 1) * self.each if low < high else 0


@dataclass(frozen=True)
class Demand:
    """The memory that one population needs of its cores."""

    layer: str
    kind: str
    size: int
    neuron_bytes: int
    shared_bytes: int = 0
    """The tables and constants, of which each core has a copy."""
    weights: tuple[WeightStorage, ...] = ()

    def placement(self, first: int, neurons: int, parts: int = 1) -> Placement:
        """A core with these neurons, and with one of `parts` equal shares of their weights."""
        held = [(-(-w.held(first, first + neurons) // parts), w.bits) for w in self.weights]
        size = self.shared_bytes + neurons * self.neuron_bytes
        size += sum(_bytes(count * bits) for count, bits in held)
        synapses = sum(count for count, _ in held)
        return Placement(0, 0, self.layer, self.kind, first, neurons, synapses, size)


def map_cores(graph: Graph, profile: Profile) -> list[Placement]:
    """Every core in use. Layers are placed in order, so that neighbours share a chip."""
    placed: list[Placement] = []
    chip = core = neurons = synapses = 0
    for demand in _demands(graph, profile):
        for run in _partition(graph, demand, profile):
            neurons, synapses = neurons + run.neurons, synapses + run.synapses
            is_full = neurons > profile.neurons_per_chip or synapses > profile.synapses_per_chip
            if is_full or core == profile.cores_per_chip:
                chip, core, neurons, synapses = chip + 1, 0, run.neurons, run.synapses
            if chip == profile.chips:
                raise _out_of_cores(graph, demand, run, profile)
            placed.append(replace(run, chip=chip, core=core))
            core += 1
    return placed


def _partition(graph: Graph, demand: Demand, profile: Profile) -> Iterator[Placement]:
    def overfills(run: Placement) -> bool:
        return run.bytes > profile.bytes_per_core or run.synapses > profile.synapses_per_chip

    first, most = 0, min(profile.neurons_per_core, profile.neurons_per_chip)
    while first < demand.size:
        counts = range(1, min(most, demand.size - first) + 1)
        fitting = bisect_right(counts, False, key=lambda n: overfills(demand.placement(first, n)))
        if fitting:
            yield demand.placement(first, fitting)
        else:
            splits = range(1, demand.placement(first, 1).synapses + 1)
            parts = 1 + bisect_right(
                splits, False, key=lambda n: not overfills(demand.placement(first, 1, n))
            )
            if parts > len(splits):
                raise ChipLimitError(
                    f"{graph.network.at(demand.layer)}one neuron of layer '{demand.layer}' needs "
                    f"{demand.placement(first, 1, parts).bytes:,} bytes for its registers and "
                    f"tables, and a core has {profile.bytes_per_core:,}. Lower schedule.cycles "
                    "or schedule.n [memory_per_core]"
                )
            yield (share := demand.placement(first, 1, parts))
            yield from [replace(share, kind="partial sums")] * (parts - 1)
        first += fitting or 1


def _demands(graph: Graph, profile: Profile) -> Iterator[Demand]:
    for core in graph.cores().values():
        incoming = [synapse for synapse in graph.synapses() if synapse.target == core.layer]
        for c in graph.network.into(core.layer):
            if c.pool and c.has_winners:  # a total for each tap, and the winner
                total = _bytes(graph.formats.layers[c.source].state.bits)
                taps = c.pool.window.taps
                state = taps * total + _bytes(taps.bit_length())
                yield Demand(core.layer, "max-pool", c.pool.outputs, state)
        state = sum(map(_bytes, register_bits(graph, core).values()))
        state += len(incoming) * _bytes(profile.accumulator_bits)
        weights = tuple(_weights(graph, core, synapse) for synapse in incoming)
        words = len(core.constants) + sum(map(len, core.lookups.values()))
        words += sum(
            _period(values) for table in core.tables.values() for values in table.values.values()
        )
        yield Demand(
            core.layer, "units", core.size, state, words * _bytes(profile.state_bits), weights
        )


def _weights(graph: Graph, core: Core, synapse: Synapse) -> WeightStorage:
    """A synapse's storage. An average pool is folded into the weights that follow it."""
    c, formats = synapse.connection, graph.formats.weights
    bits = formats[c.weight].bits if c.weight else 1
    if c.weight in graph.plasticity and not synapse.transposed:
        bits = graph.plasticity[c.weight].format.bits
    neurons = range(core.size) if synapse.transposed else range(core.size)[c.neurons]
    shared, each = OPERATORS[type(c.operator)].sharing(synapse, core.size)
    return WeightStorage(neurons, shared, each, bits)


def _out_of_cores(graph: Graph, demand: Demand, run: Placement, profile: Profile) -> ChipLimitError:
    fullest = demand.placement(0, min(demand.size, profile.neurons_per_core))
    is_memory = fullest.bytes > profile.bytes_per_core
    weights = weight_settings(graph, (s for s in graph.synapses() if s.target == demand.layer))
    limit, remedy, check = (
        (f"{profile.bytes_per_core:,} bytes", f" or {weights}", "memory_per_core")
        if is_memory
        else (f"{profile.neurons_per_core:,} neurons", "", "neurons_per_core")
    )
    return ChipLimitError(
        f"{graph.network.at(demand.layer)}layer '{demand.layer}' does not fit: "
        f"{profile.chips:,} × {profile.cores_per_chip:,} cores of {limit} are full at its neuron "
        f"{run.first_neuron:,} of {demand.size:,}. Lower the layers' sizes{remedy}, or raise "
        f"`chips` in the profile [{check}]"
    )


def _period(values: tuple[int, ...]) -> int:
    return next(n for n in range(1, len(values) + 1) if values[n:] == values[: len(values) - n])


def _bytes(bits: int) -> int:
    return (bits + 7) // 8
