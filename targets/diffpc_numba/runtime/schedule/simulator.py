"""The simulator: it lays out a batch's memory, runs it, and shows it to the host."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from diffpc_compiler.native import Step, aligned_zeros, in_order, in_parallel, launch, padded
from diffpc_compiler.native.simd import LANES
from diffpc_compiler.runtime import (
    PHASES,
    Architecture,
    Connection,
    Integers,
    Machine,
    Name,
    Phase,
    Read,
    Snapshot,
    Spikes,
    Winners,
)
from diffpc_numba.runtime.links import Projection, channels_last
from diffpc_numba.runtime.plans import Wiring
from diffpc_numba.runtime.ports import MOST_ROWS, Port
from diffpc_numba.runtime.schedule.layers import Faults, LayerMemory, places_of
from diffpc_numba.runtime.schedule.ticks import TickSchedule

PRIMING_NEURONS = 1 << 17
"""The most neurons, over all samples, that prime together to share a pass over the weights."""
CACHED_WEIGHTS = 400_000
"""The most weights that stay in cache beside half a tile of samples."""


class Simulator(Machine):
    def __init__(
        self, network: Architecture, wiring: Wiring, modules: Mapping[str, ModuleType]
    ) -> None:
        self.network, self._wiring, self._modules = network, wiring, modules
        self.projections = [self._projection(index) for index in range(len(wiring.connections))]
        self._by_connection = dict(zip(network.connections, self.projections, strict=True))
        self._neurons = sum(layer.size for layer in network.predicted)
        weights = sum(map(math.prod, network.weight_shapes().values()))
        is_wanted = any(plan.link.wants_whole_tiles for plan in wiring.connections)
        most = MOST_ROWS if is_wanted or weights > CACHED_WEIGHTS else MOST_ROWS // 2
        self.tile = min(most, max(2, PRIMING_NEURONS // self._neurons))
        """How many samples a thread takes at a time."""
        self._weights: Mapping[str, Integers] = {}
        self._packings: dict[str, Step] = {}
        self.layers: dict[str, LayerMemory] = {}
        self._ports: dict[Name, Port] = {}
        self._views: dict[Name, Integers] = {}
        self._cycles: list[tuple[Phase, int, Step]] = []
        self._count = self._most = 0
        self._allocate(LANES)

    def _projection(self, index: int) -> Projection:
        wiring, c = self._wiring, self.network.connections[index]
        plan, ends = wiring.connections[index], map(self.network.layer, (c.source, c.target))
        source, target = (places_of(layer, wiring.layers[layer.name]) for layer in ends)
        window = c.pool and c.pool.window
        pooled = channels_last(window.channels, window.positions) if window else source
        shape = self.network.weight_shapes()[c.weight] if c.weight else ()
        weights = {s.own_weight for s in wiring.synapses if s.transposed and s.connection == index}
        link = back = plan.link(c, pooled, target, plan.weight_limit, shape, None in weights)
        if own := next(filter(None, weights), None):
            carried, shape = c.with_weight(own), c.operator.weight_shape
            back = plan.link(carried, pooled, target, plan.weight_limit, shape, True)
        return plan.projection(link, source, plan.seen, back)

    def load(self, weights: Mapping[str, Integers]) -> None:
        self._load(weights, "all", partial(packing, self.projections, self.layers.values()))

    def _load(self, weights: Mapping[str, Integers], key: str, build: Callable[..., Step]) -> None:
        """Launch the packing step that `build` makes, cached under `key` if it copies no array."""
        packing = self._packings.get(key) if weights is self._weights else None
        if packing is None:
            arrays: dict[str, Any] = {
                name: _for_kernels(values) for name, values in weights.items()
            }
            packing = build(arrays)
            if weights is not self._weights:
                self._weights, self._packings = weights, {}
            if all(array is weights[name] for name, array in arrays.items()):
                self._packings[key] = packing
        launch(packing)

    def reserve(self, count: int) -> None:
        """Make room for this many rows. If that takes new memory, `layers` is a new mapping."""
        if count > self._rows:
            self._allocate(padded(count, LANES))
        self._most = max(count, self._most)

    def inputs(self, count: int) -> Mapping[Name, Integers]:
        self.reserve(count)
        if count != self._count:
            self._count, self._views = count, {}
            self._inputs = {
                (name, register): values[:count]
                for name, layer in self.layers.items()
                for register, values in layer.inputs.items()
            }
        return self._inputs

    def read(self, layer: str, register: str) -> Integers:
        if (values := self._views.get((layer, register))) is None:
            memory = self.layers[layer]
            values = memory.in_own_order(memory.registers[register][: self._count])
            if not memory.is_reordered:  # or it is a copy
                self._views[layer, register] = values
        return values

    def winners(self, connection: Connection) -> Winners:
        return self._by_connection[connection].winners(self._count)

    def run(self, count: int, phases: Sequence[Phase]) -> None:
        if (plan := self._plans.get(len(phases))) is None:
            plan = self._plans[len(phases)] = in_parallel(self.ticks.tiled(phases), self.tile)
        for layer in self._reordered:
            layer.place_inputs(count)
        if self.fails(plan, count):
            error = self.faults.error()
            # Tiles race, so find the earliest fault in lockstep. A stream's state has moved on.
            self.undo_spike_counts(
                in_order([step for *_, step in self.ticks.lockstep(phases)]), count
            )
            raise error if self._wiring.streaming else self.faults.error()

    def fails(self, running: Step, count: int, width: int = 0) -> bool:
        """Launch `count` samples, or steps of `width`, and say whether they met a fault."""
        self.faults.cell[0] = 0
        launch(running, count, workers=(width or count) > 1)
        return bool(self.faults.cell[0])

    def undo_spike_counts(self, running: Step, count: int) -> None:
        """Take a failed run's spikes off the counters, with no copy of them from before it.

        Repeating the run adds the same spikes again, so before = 2 · once − twice.
        """
        counted = [counter.copy() for counter in self._counters()]
        self.fails(running, count)
        for counter, once in zip(self._counters(), counted, strict=True):
            counter[...] = 2 * once - counter

    def trace(self, count: int, phases: Sequence[Phase]) -> Iterator[Snapshot]:
        for layer in self._reordered:
            layer.place_inputs(count)
        for phase, tick, step in self.ticks.lockstep(phases):
            if self.fails(step, count):
                raise self.faults.error()
            values = {
                (name, register): self.read(name, register) + np.zeros((count, 1), np.int64)
                for name, layer in self.layers.items()
                for register in layer.registers
            }
            yield Snapshot(phase, tick, values)

    def cycles(self, count: int, n: int) -> Iterator[Read]:
        for layer in self._reordered:
            layer.place_inputs(count)
        if not self._cycles:
            lockstep = self.ticks.lockstep(PHASES)
            self._cycles = [(p, t, in_parallel(step, self.tile)) for p, t, step in lockstep]
        for phase, tick, step in self._cycles:
            if self.fails(step, count):
                raise self.faults.error()
            if phase == "relax" and (tick + 1) % n == 0:
                yield self.read

    def take_spikes(self) -> Spikes:
        totals, relaxation = self._priming_tallies.sum(axis=1).tolist(), {}
        self._priming_tallies.fill(0)
        for name, port in self._ports.items():
            if name[1] in (layer := self.layers[name[0]]).plan.sends.get("relax", ()):
                tally = port.get("tally")[: self._most]
                relaxation[name] = layer.in_own_order(tally).copy()
                tally.fill(0)
        return Spikes(dict(zip(self._ports, totals, strict=True)), relaxation)

    def _allocate(self, rows: int) -> None:
        wiring, counters = self._wiring, list(self._counters())
        self._rows = self._count = 0  # so that if this is cut short, the next run starts it again
        self.faults = faults = Faults()
        self.layers = {
            n: LayerMemory(self.network.layer(n), wiring, self._modules[p.module], rows, faults)
            for n, p in wiring.layers.items()
        }
        self._ports = {(n, k): p for n, each in self.layers.items() for k, p in each.ports.items()}
        self._priming_tallies = aligned_zeros((len(self._ports), rows), np.int64)
        for port, tally in zip(self._ports.values(), self._priming_tallies, strict=True):
            port.set(priming_tally=tally)
        for new, old in zip(self._counters(), counters, strict=False):
            new[: len(old)] = old
        self._reordered = [layer for layer in self.layers.values() if layer.is_reordered]
        for projection in self.projections:
            projection.allocate(rows)
        self.ticks = TickSchedule(wiring, self.projections, self.layers, self._neurons)
        self._packings, self._views = {}, {}
        if self._weights:
            self.load(self._weights)
        self._plans: dict[int, Step] = {}
        self._cycles = []
        if wiring.streaming:
            launch(in_order(self.ticks.forgetting()))
        self._rows = rows

    def _counters(self) -> Iterator[NDArray[Any]]:
        for port in self._ports.values():
            yield from (port.get("priming_tally"), port.get("tally")[: self._most])


def packing(
    projections: Iterable[Projection], layers: Iterable[LayerMemory], weights: Mapping[str, Any]
) -> Step:
    """A step that packs the projections' weights and the layers' biases, as they then are."""
    steps = [step for each in projections for step in each.packing(weights)]
    return in_order([*steps, *(s for layer in layers for s in layer.placing_biases(weights))])


def _for_kernels(values: Integers) -> NDArray[Any]:
    """A weight or a bias in the type and order that kernels read. No kernel reads a mask."""
    if values.dtype == np.bool_:
        return values
    return np.asfortranarray(values, np.int16 if values.ndim > 1 else np.int64)
