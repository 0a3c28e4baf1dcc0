"""A tiny back end. It prints each unit program as plain Python, and runs it neuron by neuron.

    diffpc verify examples/digits.dpc --samples 2 --target examples/custom_target/scalar.py:Scalar

It knows nothing of DiffPC: the rule arrives in the IR, with whatever passes have done to it.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from diffpc_compiler import CompileError, RunError
from diffpc_compiler.backend import (
    FixedPointTarget,
    Integers,
    Machine,
    Overflow,
    Spikes,
    bias_register,
    round_shift,
    scale,
    storage,
)
from diffpc_compiler.ir import Assign, Block, Core, Graph, Name, Phase, Reduce, Require, Send, When

OPERATIONS = {"minimum": min, "maximum": max, "round_shift": round_shift, "scale": scale}
OPERATIONS["where"] = lambda condition, then, otherwise: then if condition else otherwise
ERRORS = {"Overflow_": Overflow, "RunError_": RunError}


class Scalar(FixedPointTarget):
    name = "scalar"

    def check(self, graph: Graph) -> None:
        has_max_pool = any(c.has_winners for c in graph.network.connections)
        if has_max_pool or graph.plasticity or graph.streaming:
            raise CompileError("scalar has no max-pools, `learn local` or streams: use numba")
        programs = (program for unit in graph.units() for program in unit.programs.values())
        if any(isinstance(s, Reduce) for program in programs for s in program.on_cycle):
            raise CompileError("scalar runs each neuron alone, so it has no softmax: use numba")

    def machine(self, graph: Graph) -> Machine:
        return ScalarMachine(graph)


def source(block: Block, core: Core) -> Iterator[str]:
    """The code generator. An expression prints as Python, and no IR name ends in `_`."""
    for statement in block:
        match statement:
            case Assign(name, value):
                yield f"{name} = {value}"
                limit = core.formats[name].limit
                yield f"if abs({name}) > {limit}: raise Overflow_({core.layer!r}, {name!r})"
            case Send(port, spike, worth):
                yield f"sent_.append(({port!r}, {spike}, {worth}))"
            case Require(condition, message):
                yield f"if not ({condition}): raise RunError_({message!r})"
            case When(condition, body):
                yield f"if {condition}:"
                yield from (f"    {line}" for line in source(body, core))


class ScalarMachine(Machine):
    def __init__(self, graph: Graph) -> None:
        self.graph, self.network, self.cores = graph, graph.network, graph.cores()
        self.code = {
            (core.layer, phase, is_first): compile("\n".join(source(block, core)), phase, "exec")
            for core in self.cores.values()
            for phase, program in core.programs.items()
            for is_first, block in ((True, program.statements), (False, program.on_tick))
        }
        self.rows = 0
        self.sent: Counter[tuple[bool, Name, int, int]] = Counter()

    def load(self, weights: Mapping[str, Integers]) -> None:
        self.weights = weights

    def inputs(self, count: int) -> Mapping[Name, Integers]:
        self.rows = max(self.rows, count)
        self.registers = {
            (core.layer, name): np.zeros((count, core.size), storage(format.bits))
            for core in self.cores.values()
            for name, format in core.formats.items()
        }
        return self.registers

    def read(self, layer: str, register: str) -> Integers:
        return self.registers[layer, register]

    def run(self, count: int, phases: Sequence[Phase]) -> None:
        for (layer, name), values in self.registers.items():
            if self.cores[layer].registers[name].source == "bias":
                values[...] = bias_register(self.network.layer(layer), self.weights)
        in_flight, sent = dict[Name, Any](), self.sent.copy()
        for phase in phases:
            stage = self.graph.stages[phase]
            for tick in range(stage.ticks):
                cycle, offset = divmod(tick, stage.n)
                if offset == 0 or not stage.fused:
                    self.deliver(in_flight)
                for core in self.cores.values():
                    if core.programs[phase].runs_in(cycle):
                        for port, at, worth in self.step(core, phase, tick, offset == 0):
                            in_flight.setdefault(port, np.zeros((count, core.size), np.int64))
                            in_flight[port][at] += worth
                            sent[phase == "relax", port, at[0], at[1]] += 1
        self.sent = sent

    def step(self, core: Core, phase: Phase, tick: int, is_first: bool) -> Iterator[Any]:
        """Run one tick in each neuron of a layer, and yield its spikes."""
        shared = OPERATIONS | ERRORS | core.uniforms(phase, tick)
        registers = {name: self.registers[core.layer, name] for name in core.registers}
        for at in np.ndindex(next(iter(registers.values())).shape):
            neuron: dict[str, Any] = {name: int(values[at]) for name, values in registers.items()}
            neuron["sent_"] = []
            exec(self.code[core.layer, phase, is_first], shared, neuron)
            for name, values in registers.items():
                values[at] = neuron[name]
            for port, spike, worth in neuron["sent_"]:
                if spike:
                    yield (core.layer, port), at, spike * worth

    def deliver(self, in_flight: dict[Name, Any]) -> None:
        for synapse in self.graph.synapses():
            if (spikes := in_flight.get((synapse.source, synapse.port))) is not None:
                c, name = synapse.connection, (synapse.target, synapse.register)
                product = c.transpose if synapse.transposed else c.forward
                total = self.registers[name].astype(object)
                neurons = slice(None) if synapse.transposed else c.neurons
                total[:, neurons] += product(c.part(self.weights), spikes) * synapse.factor
                if abs(total).max() > self.cores[synapse.target].formats[synapse.register].limit:
                    raise Overflow(*name)
                self.registers[name][...] = total
        in_flight.clear()

    def take_spikes(self) -> Spikes:
        priming, relaxation = Counter[Name](), dict[Name, Any]()
        for (is_relaxing, port, *at), count in self.sent.items():
            if is_relaxing:
                shape = self.rows, self.cores[port[0]].size
                relaxation.setdefault(port, np.zeros(shape, np.int64))[tuple(at)] = count
            else:
                priming[port] += count
        self.sent = Counter()
        return Spikes(priming, relaxation)
