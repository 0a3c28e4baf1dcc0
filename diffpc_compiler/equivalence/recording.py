"""Everything that a machine shows of one run, in a form that two machines can be compared in."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from diffpc_compiler.backend import FixedPointEngine, FixedPointTarget, ReferenceTarget
from diffpc_compiler.backend.pass_tensors import Kept
from diffpc_compiler.backend.reference import Interpreter
from diffpc_compiler.backend.tensors import Tensors
from diffpc_compiler.errors import RunError
from diffpc_compiler.formats import MAX_BITS
from diffpc_compiler.ir import PHASES, Graph, Name, Phase, Unit
from diffpc_compiler.network import Connection, Winners
from diffpc_compiler.passes import Pass
from diffpc_compiler.runtime import Batch, Integers, Machine, Snapshot


@dataclass
class Recording:
    """After a `fault`, it has only the snapshots that came before."""

    engine: FixedPointEngine
    batch: Batch
    phases: Sequence[Phase]
    snapshots: list[Snapshot] = field(default_factory=list)
    fault: RunError | None = None
    registers: dict[Name, Integers] = field(default_factory=dict)
    priming_spikes: Mapping[Name, int] = field(default_factory=dict)
    spikes: dict[Name, Integers] = field(default_factory=dict)
    """The number that each neuron sent during relaxation."""
    updates: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    """Σ post · preᵀ for each weight, and Σ post for each bias, as real values."""
    winners: dict[Connection, Winners] = field(default_factory=dict)

    @property
    def graph(self) -> Graph:
        return self.engine.graph

    @property
    def held(self) -> dict[str, NDArray[Any]]:
        """In free inference, the value of each neuron that is held, and NaN in each free one."""
        layers = map(self.graph.network.layer, self.graph.bindings.held)
        return {layer.name: self.batch.held_in(layer) for layer in layers}

    @property
    def targets(self) -> NDArray[np.float64]:
        """`[N, outputs]`, with NaN where an output is free."""
        network, held = self.graph.network, self.held
        if held:
            return np.hstack([held[layer.name] for layer in network.outputs], dtype=np.float64)
        return self.batch.targets(network.output_size)

    def cycle_ends(self, phase: Phase) -> Iterator[Snapshot]:
        return (s for s in self.snapshots if s.phase == phase and _ends_a_cycle(self.graph, s))

    def real(self, name: Name, snapshot: Snapshot | None = None) -> NDArray[np.float64]:
        """The real value of a register, at the end of a tick or of the run."""
        step = self.graph.format(name).step
        integers = (snapshot.values if snapshot else self.registers)[name]
        return np.multiply(integers, step, dtype=np.float64)


def record(
    engine: FixedPointEngine,
    batch: Batch,
    phases: Sequence[Phase] = PHASES,
    *,
    trace: Literal["ticks", "cycles"] | None = None,
) -> Recording:
    """Run the batch in the engine's formats as they are: an overflow does not widen them.

    `trace` keeps a snapshot of every tick that the machine shows, or of each cycle's last.
    """
    recording, machine, count = Recording(engine, batch, phases), engine.machine, len(batch)
    try:
        if engine.graph.streaming:
            machine.forget()
        engine.feed(batch, phases)
        if trace:
            for snapshot in machine.trace(count, phases):
                if trace == "ticks" or _ends_a_cycle(engine.graph, snapshot):
                    recording.snapshots.append(snapshot)
        else:
            machine.run(count, phases)
    except RunError as fault:
        recording.fault = fault
        machine.take_spikes()
        return recording
    spikes = machine.take_spikes()
    recording.priming_spikes = dict(spikes.priming)
    recording.spikes = {name: np.array(sent[:count]) for name, sent in spikes.relaxation.items()}
    recording.registers = dict(_registers(engine.graph, machine, count))
    recording.winners = {c: machine.winners(c) for c in engine.network.connections}
    if "learn" in phases:
        recording.updates = Tensors(engine.network.parameter_shapes())
        machine.sum_updates(engine.graph.bindings.updates, engine.update_steps, recording.updates)
    return recording


def twin(
    engine: FixedPointEngine, target: FixedPointTarget, graph: Graph, kept: Kept | None = None
) -> FixedPointEngine:
    """An engine with the same weights and formats, which runs `graph` on `target`.

    It shares the tensors that passes keep, unless it is given others.
    """
    setup = engine.setup if kept is None else replace(engine.setup, kept=kept)
    return target.engine(replace(setup, passes=(_Given(graph),), formats=engine.formats))


def unchecked(engine: FixedPointEngine) -> FixedPointEngine:
    """A twin on the reference interpreter, whose registers have all the room there is."""
    return twin(engine, _Roomy(), engine.graph)


@dataclass(frozen=True)
class _Given(Pass):
    name = "given"
    graph: Graph

    def apply(self, graph: Graph) -> Graph:
        return self.graph


class _Roomy(ReferenceTarget):
    def machine(self, graph: Graph) -> Machine:
        def widen(unit: Unit) -> Unit:
            registers = {
                name: replace(r, format=replace(r.format, bits=MAX_BITS))
                for name, r in unit.registers.items()
                if r.format and r.source == "program"
            }
            return replace(unit, registers={**unit.registers, **registers})

        return Interpreter(graph.map_units(widen))


def _ends_a_cycle(graph: Graph, snapshot: Snapshot) -> bool:
    return (snapshot.tick + 1) % graph.stages[snapshot.phase].n == 0


def _registers(graph: Graph, machine: Machine, count: int) -> Iterator[tuple[Name, Integers]]:
    observed = set(graph.observed())
    for core in graph.cores().values():
        for name in core.registers:
            # A machine need not keep what the host never reads.
            with suppress(*() if (core.layer, name) in observed else (KeyError,)):
                values = np.broadcast_to(machine.read(core.layer, name), (count, core.size))
                yield (core.layer, name), values.astype(np.int64)
