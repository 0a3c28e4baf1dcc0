"""The reference interpreter: the IR's meaning, one tick at a time."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from diffpc_compiler.backend.targets import FixedPointTarget
from diffpc_compiler.errors import Overflow, RunError
from diffpc_compiler.ir import (
    CONSTRUCTS,
    INFERENCE,
    Assign,
    Block,
    Core,
    Graph,
    Name,
    Phase,
    Reduce,
    Require,
    Send,
    When,
    evaluate,
)
from diffpc_compiler.network import Connection, Winners
from diffpc_compiler.runtime import (
    Integers,
    Machine,
    Snapshot,
    Spikes,
    as_loaded,
    bias_register,
    over_layer,
    storage,
    synapse_noise,
)
from diffpc_compiler.runtime.machine import exactly


class ReferenceTarget(FixedPointTarget):
    name, constructs = "reference", CONSTRUCTS

    def machine(self, graph: Graph) -> Machine:
        return Interpreter(graph)


class Interpreter(Machine):
    def __init__(self, graph: Graph) -> None:
        self.network, self.stages, self.streaming = graph.network, graph.stages, graph.streaming
        self.cores, self.synapses = graph.cores(), graph.synapses()
        self.weights: Mapping[str, Integers] = {}
        self.fed: dict[Name, Integers] = {}
        self.values: dict[Name, Integers] = {}
        self.in_flight: dict[Name, Integers] = {}
        self.heard: dict[Connection, Integers] = {}  # the sum of its forward spikes
        self.chosen: dict[Connection, Winners] = {}
        self.plasticity, self.long = graph.plasticity, dict[str, Integers]()
        self.sent: list[tuple[Name, Integers]] = []
        self.primed, self.relaxed = Counter[Name](), dict[Name, Integers]()
        self.by_neuron: dict[Name, Integers] = {}
        """The spikes that each neuron has sent on each port, in all phases and runs."""

    def load(self, weights: Mapping[str, Integers]) -> None:
        self.weights = weights

    def inputs(self, count: int) -> Mapping[Name, Integers]:
        self.fed = {
            (core.layer, name): np.zeros((count, core.size), storage(core.formats[name].bits))
            for core in self.cores.values()
            for name, register in core.registers.items()
            if register.source == "sample"
        }
        return self.fed

    def read(self, layer: str, register: str) -> Integers:
        return self.values[layer, register]

    def run(self, count: int, phases: Sequence[Phase]) -> None:
        for _ in self.trace(count, phases):
            pass

    def trace(self, count: int, phases: Sequence[Phase]) -> Iterator[Snapshot]:
        self._start(count)
        counts: dict[tuple[Phase, Name], Any] = {}
        for phase in phases:
            stage = self.stages[phase]
            for tick in range(stage.ticks):
                cycle, offset = divmod(tick, stage.n)
                if offset == 0 or not stage.fused:
                    self._deliver(phase)
                self.sent = []
                for core in self.cores.values():
                    program = core.programs[phase]
                    if program.runs_in(cycle):
                        block = program.on_tick if offset else program.statements
                        self._execute(block, core, phase, tick, np.ones((count, core.size), bool))
                spikes: dict[Name, Any] = {}
                for port, spike in self.sent:
                    spikes[port] = spikes.get(port, 0) + spike
                    counts[phase, port] = counts.get((phase, port), 0) + (spike != 0)
                yield Snapshot(phase, tick, self.values | spikes)
        self._count(counts)

    def forget(self) -> None:
        self.values, self.heard, self.chosen = {}, {}, {}

    def _start(self, count: int) -> None:
        if not self.streaming:
            self.forget()
        self.in_flight = {}
        for c in self.network.connections:
            self.heard.setdefault(c, np.zeros((count, self.cores[c.source].size), np.int64))
            self.chosen.setdefault(c, c.choose(self.heard[c]))
        for core in self.cores.values():
            zero, layer = np.zeros((count, core.size), np.int64), self.network.layer(core.layer)
            for name, register in core.registers.items():
                if register.source == "sample":
                    self.values[core.layer, name] = zero + self.fed[core.layer, name]
                elif register.is_loaded:
                    loaded = as_loaded(layer, name, register.source)
                    self.values[core.layer, name] = zero + bias_register(loaded, self.weights)
                else:
                    self.values.setdefault((core.layer, name), zero)

    def _deliver(self, phase: Phase) -> None:
        for synapse in self.synapses:
            spikes, c = self.in_flight.get((synapse.source, synapse.port)), synapse.connection
            if spikes is None or not spikes.any():
                continue
            core, part = self.cores[synapse.target], synapse.carried.part(self.weights)
            weight = np.ones(1, np.int64) if part is None else part
            drive = np.zeros((len(spikes), core.size), np.int64)
            if synapse.transposed:
                product = partial(c.transpose, winners=self.winners(c))
                drive += exactly(product, weight, spikes, c.fan_out)
            else:
                pooled = self._pool(c, spikes, is_priming=phase in INFERENCE)
                drive[:, c.neurons] = exactly(c.operator.forward, weight, pooled, c.fan_in)
            factor = synapse.factor or 0
            if int(np.abs(drive).max()) * factor > 2 * core.formats[synapse.register].limit:
                raise Overflow(core.layer, synapse.register)
            self._set(
                core, synapse.register, self.read(core.layer, synapse.register) + drive * factor
            )
        self.in_flight = {}

    def _pool(self, c: Connection, spikes: Integers, *, is_priming: bool) -> Integers:
        before = c.pooled(self.heard[c], self.chosen[c])
        self.heard[c] = self.heard[c] + spikes
        if is_priming:
            self.chosen[c] = c.choose(self.heard[c])
        return np.asarray(c.pooled(self.heard[c], self.chosen[c]) - before)

    def winners(self, connection: Connection) -> Winners:
        return self.chosen[connection]

    def _execute(self, block: Block, core: Core, phase: Phase, tick: int, active: Any) -> None:
        for statement in block:
            scope: dict[str, Any] = {n: self.values[core.layer, n] for n in core.registers}
            scope |= core.uniforms(phase, tick)
            match statement:
                case Assign(register, value):
                    self._set(
                        core, register, np.where(active, evaluate(value, scope), scope[register])
                    )
                case Reduce(register, kind, value):
                    self._set(
                        core, register, over_layer(kind, evaluate(value, scope), active.shape)
                    )
                case Send(port, value, worth):
                    name, spike = (core.layer, port), np.where(active, evaluate(value, scope), 0)
                    self.sent.append((name, spike))
                    self.in_flight[name] = self.in_flight.get(name, 0) + spike * evaluate(
                        worth, scope
                    )
                case Require(condition, message):
                    if not np.all(evaluate(condition, scope) | ~active):
                        raise RunError(f"layer '{core.layer}': {message}")
                case When(condition, body):
                    if (chosen := active & evaluate(condition, scope)).any():
                        self._execute(body, core, phase, tick, chosen)

    def _set(self, core: Core, register: str, value: Integers) -> None:
        if np.abs(value).max() > core.formats[register].limit:
            raise Overflow(core.layer, register)
        self.values[core.layer, register] = value

    def _count(self, counts: Mapping[tuple[Phase, Name], Integers]) -> None:
        for (phase, port), count in counts.items():
            self.by_neuron[port] = self.by_neuron.get(port, 0) + count.sum(axis=0)
            if phase != "relax":
                self.primed[port] += int(count.sum())
                continue
            old = self.relaxed.get(port, count[:0])
            self.relaxed[port] = np.zeros((max(len(old), len(count)), count.shape[1]), np.int64)
            self.relaxed[port][: len(old)] += old
            self.relaxed[port][: len(count)] += count

    def take_spikes(self) -> Spikes:
        spikes = Spikes(self.primed, self.relaxed)
        self.primed, self.relaxed = Counter(), {}
        return spikes

    def store(self, stored: Mapping[str, Integers]) -> None:
        self.long = dict(stored)

    def adapt(self, key: int, rate: int) -> None:
        weights = dict(self.weights)
        for number, (name, p) in enumerate(self.plasticity.items()):
            w, post = self.long[name], self.read(*p.update.post)[0]
            pre = self.seen(p.connection, p.update.pre_register)[0] if p.connection else np.int64(1)
            scope = {"pre": pre, "post": post[:, None] if p.update.pre else post, "rate": rate}
            scope |= {"w": w, "noise": synapse_noise(key, number, w.shape), **p.constants}
            self.long[name] = scope["w"] = np.where(pre != 0, evaluate(p.rule, scope), w)
            weights[name] = evaluate(p.used, scope)
        self.weights = weights

    def stored(self) -> Mapping[str, Integers]:
        return self.long
