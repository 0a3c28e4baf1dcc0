"""A `Machine` that runs a batch in Lava, sample after sample, with one start-up."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection as Pipe
from typing import Any

import numpy as np

from diffpc_compiler.runtime import (
    Connection,
    Integers,
    Machine,
    Name,
    Phase,
    RunError,
    Snapshot,
    Spikes,
    Winners,
    storage,
)
from diffpc_loihi2.runtime.lava_api import write
from diffpc_loihi2.runtime.process_graph import CompiledNetwork, ProcessGraph
from diffpc_loihi2.runtime.sequencer import Reports, Sequencer, SequencerModel, Steps
from diffpc_loihi2.runtime.specs import Command, Opcode, Parameters, Report
from diffpc_loihi2.runtime.supervisor import SHUTDOWN_TIMEOUT, Session


class Driver(Sequencer):
    """The sequencer that serves the host. A request is a `DriverModel` method and its arguments."""

    def __init__(self, graph: ProcessGraph, host: Pipe) -> None:
        super().__init__(DriverModel, graph, name="driver", host=host)
        self.add_ref_ports("parameter", [(each.var, each.dtype) for each in graph.parameters])
        self.add_ref_ports("stored", [(var, np.int64) for var in graph.stored.values()])


class DriverModel(SequencerModel):
    def _script(self) -> Steps[None]:
        host = self.proc_params["host"]
        while True:  # between requests the whole network waits here, and uses no processor
            method, arguments = host.recv()
            host.send((yield from getattr(self, method)(*arguments)))

    def load(self, weights: Parameters) -> Steps[None]:
        values = [each.encode(weights) for each in self._graph.parameters]
        yield from self._idle(partial(write, self, "parameter", values))

    def store(self, stored: Parameters) -> Steps[None]:
        values = [stored[name] for name in self._graph.stored]
        yield from self._idle(partial(write, self, "stored", values))

    def stored(self) -> Steps[dict[str, Integers]]:
        found: dict[str, Integers] = {}
        ports = {name: getattr(self, f"stored_{n}") for n, name in enumerate(self._graph.stored)}
        yield from self._idle(lambda: found.update({n: port.read() for n, port in ports.items()}))
        return found


class LavaMachine(Machine):
    """The host's side of a Lava network. It starts Lava on demand, and again after a failure."""

    def __init__(self, compiled: CompiledNetwork) -> None:
        self.compiled, self.network, self.wiring = compiled, compiled.network, compiled.wiring
        self.populations = {each.layer: each for each in self.wiring.populations}
        self.session: Session | None = None
        self._weights: Parameters = {}
        self._stored: Parameters = {}
        self._has_learnt, self._needs_reset = False, True
        self._fed: dict[Name, Integers] = {}
        self._last: Reports = {}
        self._primed, self._relaxed = Counter[Name](), dict[Name, Integers]()

    def load(self, weights: Parameters) -> None:
        self._weights = {name: np.array(values) for name, values in weights.items()}
        if self.session:
            self._request("load", self._weights)

    def inputs(self, count: int) -> Mapping[Name, Integers]:
        self._fed = {
            (each.layer, name): np.zeros((count, each.size), storage(limit.bit_length() + 1))
            for each in self.wiring.populations
            for name, limit in each.limits.items()
            if name in each.fed
        }
        return self._fed

    def run(self, count: int, phases: Sequence[Phase]) -> None:
        self._iterate(count, phases, trace=False)
        self._finish_run(phases)

    def trace(self, count: int, phases: Sequence[Phase]) -> Iterator[Snapshot]:
        for step, reports in enumerate(self._iterate(count, phases, trace=True)):
            self._last, values = reports, dict[Name, Integers]()
            self._raise_first_fault()
            for layer, population in self.populations.items():
                values |= {(layer, name): self.read(layer, name) for name in population.limits}
                spikes = self._report(layer).spikes.swapaxes(0, 1)
                ports = zip(population.ports, spikes, strict=True)
                values |= {(layer, port): sent for port, sent in ports if sent.any()}
            yield Snapshot(*self.wiring.timeline[step], values)
        self._finish_run(phases)

    def read(self, layer: str, register: str) -> Integers:
        return self.populations[layer].read(self._last[layer], register)

    def winners(self, connection: Connection) -> Winners:
        if not (connection.pool and connection.has_winners):
            return None
        taps = self._last[self.network.connections.index(connection)]
        return taps.reshape(len(taps), connection.pool.window.channels, -1)

    def take_spikes(self) -> Spikes:
        spikes = Spikes(self._primed, self._relaxed)
        self._primed, self._relaxed = Counter(), {}
        return spikes

    def forget(self) -> None:
        self._needs_reset = True

    def store(self, stored: Parameters) -> None:
        if not self._stored:  # Lava was started with no plasticity processes
            self.close()
        self._stored = {name: np.array(values, np.int64) for name, values in stored.items()}
        self._has_learnt = False
        if self.session:
            self._request("store", self._stored)

    def adapt(self, key: int, rate: int) -> None:
        self._has_learnt = True
        self._request("adapt", key, rate)

    def stored(self) -> Parameters:
        if self.session and self._has_learnt:
            self._cache_learnt(self._request("stored"))
        return self._stored

    def close(self) -> None:
        session, self.session = self.session, None
        if session:
            session.close()

    def _request(self, method: str, *arguments: Any) -> Any:
        if self.session and self.session.host != os.getpid():  # a forked copy starts its own
            self.close()
        session = self.session = self.session or Session(self._driver)
        try:
            return session.request(method, *arguments)
        except BaseException:
            try:
                if self._has_learnt and session.is_waiting:  # interrupted: save what it has learnt
                    with suppress(RunError):
                        session.reply(SHUTDOWN_TIMEOUT)
                        self._cache_learnt(session.request("stored"))
            finally:
                self.close()
            raise

    def _driver(self, host: Pipe) -> Driver:
        return Driver(ProcessGraph(self.compiled, self._weights, self._stored), host)

    def _cache_learnt(self, stored: Parameters) -> None:
        """Cache the learnt values on the host, so that a restart of Lava begins from them."""
        functions, rules = self.compiled.modules["plasticity"], enumerate(self.wiring.rules)
        used = {r.name: getattr(functions, f"used_{n}")(stored[r.name]) for n, r in rules}
        self._stored, self._weights, self._has_learnt = stored, {**self._weights, **used}, False

    def _iterate(self, count: int, phases: Sequence[Phase], *, trace: bool) -> list[Reports]:
        """Run the batch. Returns the reports of each reported tick, stacked over the samples."""
        opcode = Opcode.ITERATE if "relax" in phases else Opcode.INFER
        command = Command(opcode, self._needs_reset, trace)
        fed = (self.wiring.sample(self._fed, row) for row in range(count))
        samples = [self._request("iterate", command, sample) for sample in fed]
        self._needs_reset = not self.wiring.streaming
        ticks = [
            {name: np.stack([sample[name] for sample in tick]) for name in tick[0]}
            for tick in zip(*samples, strict=True)
        ]
        self._last = ticks[-1]
        return ticks

    def _report(self, layer: str) -> Report:
        return self.populations[layer].report(self._last[layer])

    def _raise_first_fault(self) -> None:
        if error := self.wiring.first_error(self._last):
            raise error

    def _finish_run(self, phases: Sequence[Phase]) -> None:
        self._raise_first_fault()
        for layer, population in self.populations.items():
            report = self._report(layer)
            for row, port in enumerate(population.ports):
                if primed := int(report.primed[:, row].sum()):
                    self._primed[layer, port] += primed
                if "relax" in phases and report.relaxed[:, row].any():
                    counts = report.relaxed[:, row], self._relaxed.get((layer, port))
                    self._relaxed[layer, port] = _sum_of_rows(*counts)


def _sum_of_rows(new: Integers, old: Integers | None) -> Integers:
    """The sum of two batches that may differ in length."""
    shorter, longer = sorted([new, new[:0] if old is None else old], key=len)
    total = longer.copy()
    total[: len(shorter)] += shorter
    return total
