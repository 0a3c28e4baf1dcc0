"""Placing layers on cores, and cores on chips.

A neuron lives with its registers and its incoming weights, so a layer is cut into runs of neurons
that fill a core. A neuron whose weights alone overfill one is split by its inputs: each part sums
its share on a core of its own. A max-pool is a population too, because it keeps totals. Under a
mask, each core stores only the weights that remain, with their indices, if that is smaller.
"""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from diffpc_compiler.ir import Core, Graph, Synapse
from diffpc_compiler.runtime import CompileError, Dense
from diffpc_loihi2.operators import OPERATORS
from diffpc_loihi2.profile import Profile
from diffpc_loihi2.widths import register_bits, remaining, weight_settings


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
    index_bytes: int
    """The part of `bytes` that says where masked synapses' weights belong."""


class Held(NamedTuple):
    """What one core stores of one synapse."""

    weights: int
    index_bits: int = 0


class WeightStorage(NamedTuple):
    """One synapse's storage: `each` weights for every run of `shared` neurons among `neurons`."""

    neurons: range
    shared: int
    each: int
    bits: int
    before: list[int] | None = None
    """Under a mask, the number of weights that remain in all the runs before each."""

    def held(self, first: int, stop: int) -> Held:
        """What the neurons from `first` to `stop` need, in the smaller of two forms.

        A spike names its sender, so the sparse form is a list for each sender that has a weight on
        the core. A weight has its run's index there, and a list has a pointer to its start.
        """
        low, high = max(first, self.neurons.start), min(stop, self.neurons.stop)
        if low >= high:
            return Held(0)
        start, last = ((neuron - self.neurons.start) // self.shared for neuron in (low, high - 1))
        count = (last - start + 1) * self.each
        dense = Held(count)
        if self.before is None:
            return dense
        count = self.before[last + 1] - self.before[start]
        indices = count * (last - start).bit_length() + min(self.each, count) * count.bit_length()
        sparse = Held(count, indices)
        return min(dense, sparse, key=lambda form: form.weights * self.bits + form.index_bits)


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
        size, synapses, indices = self.shared_bytes + neurons * self.neuron_bytes, 0, 0
        for storage in self.weights:
            count, index_bits = (-(-n // parts) for n in storage.held(first, first + neurons))
            size, synapses = size + _bytes(count * storage.bits), synapses + count
            indices += _bytes(index_bits)
        return Placement(
            0, 0, self.layer, self.kind, first, neurons, synapses, size + indices, indices
        )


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
    if (counts := remaining(graph, synapse)) is None:
        return WeightStorage(neurons, shared, each, bits)
    return WeightStorage(
        neurons, shared, each, bits, [0, *np.cumsum(_folded(synapse, counts)).tolist()]
    )


def _folded(synapse: Synapse, counts: Any) -> Any:
    """The weights of each run of receivers, from those of the operator's own, behind any pool."""
    c = synapse.connection
    if not (c.pool and synapse.transposed and isinstance(c.operator, Dense)):
        return counts * c.averaged
    window = c.pool.window  # a neuron holds the weights of each window that it lies in
    return window.scatter(counts.reshape(1, window.channels, 1, -1).repeat(window.taps, axis=2))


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
