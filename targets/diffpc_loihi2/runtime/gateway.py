"""The whole network as one Lava Process, with ports that any other can be wired to."""

import sys
from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np

from diffpc_compiler.runtime import (
    PHASES,
    RATE_BITS,
    Batch,
    Binder,
    CompileError,
    Frames,
    Integers,
    RunError,
    sample_keys,
)
from diffpc_loihi2.runtime.lava_api import (
    AbstractProcess,
    AbstractSubProcessModel,
    InPort,
    OutPort,
    implements,
    pin,
    use_fork,
)
from diffpc_loihi2.runtime.process_graph import CompiledNetwork, ProcessGraph
from diffpc_loihi2.runtime.sequencer import Reports, Sequencer, SequencerModel, Steps
from diffpc_loihi2.runtime.specs import Command, Opcode, Parameters, Words


class NetworkProcess(AbstractProcess):  # type: ignore[misc]
    """The network as a Process. It takes a sample every `period` steps, from the first step on.

    `x_in` is the input, flat and within its declared range. `y_out` is the prediction for the
    sample of the period before, or NaN if that failed a check. With `relax`, each sample is also
    relaxed towards `y_in`. With `learn` as well, the synapses then apply `learn local`.
    Several inputs or outputs lie end to end, and a network with no input has no `x_in`.
    To a delay, all samples are one sequence, which starts again after a failure.
    `layers` has each layer's process, whose variables are its registers.
    """

    def __init__(
        self,
        compiled: CompiledNetwork,
        binder: Binder,
        weights: Parameters,
        *,
        relax: bool = False,
        learn: bool = False,
        seed: int = 0,
        name: str | None = None,
    ) -> None:
        super().__init__(name=name)
        network, wiring = compiled.network, compiled.wiring
        if learn and not wiring.rules:
            raise CompileError("only a network compiled with `learn local` can learn by itself")
        stored = {
            rule.name: weights[rule.name].astype(np.int64) << rule.hidden_bits
            for rule in wiring.rules
            if learn
        }
        self.graph = ProcessGraph(compiled, weights, stored)
        self.layers = self.graph.layers
        opcode = Opcode.ITERATE if relax or learn else Opcode.INFER
        self.period = wiring.steps(opcode) + learn
        if network.inputs:
            self.x_in = InPort((network.input_size,))
        self.y_in = InPort((network.output_size,))
        self.y_out = OutPort((network.output_size,))
        self.options = {"binder": binder, "opcode": opcode, "seed": seed}
        pin(self, NetworkModel)
        use_fork()


@implements(proc=NetworkProcess)
class NetworkModel(AbstractSubProcessModel):  # type: ignore[misc]
    def __init__(self, process: NetworkProcess) -> None:
        gateway = Gateway(process.graph, **process.options)
        if process.graph.network.inputs:
            process.x_in.connect(gateway.x_in)
        process.y_in.connect(gateway.y_in)
        gateway.y_out.connect(process.y_out)
        self.parts = [
            gateway,
            *process.graph.controlled,
            *(s.process for s in process.graph.synapses),
        ]

    def find_sub_procs(self) -> dict[str, Any]:
        return {f"part_{number}": part for number, part in enumerate(self.parts)}


class Gateway(Sequencer):
    """The sequencer of an embedded network. It turns the values on its ports into samples."""

    def __init__(self, graph: ProcessGraph, **options: Any) -> None:
        super().__init__(GatewayModel, graph, name="gateway", **options)
        if graph.network.inputs:
            self.declare("x_in", InPort((graph.network.input_size,)), float)
        self.declare("y_in", InPort((graph.network.output_size,)), float)
        self.declare("y_out", OutPort((graph.network.output_size,)), float)


class GatewayModel(SequencerModel):
    def __init__(self, parameters: Any) -> None:
        super().__init__(parameters)
        self._prediction = np.zeros(self._graph.network.output_size)
        self._error: RunError | None = None
        self._binder: Binder = parameters["binder"]
        self._frames = Frames.first(self._graph.network)

    def run_spk(self) -> None:
        self.y_out.send(self._prediction)  # first, so that a loop through it cannot deadlock
        self._x = self.x_in.recv() if self._graph.network.inputs else np.zeros(0)
        self._y = self.y_in.recv()
        super().run_spk()

    def _script(self) -> Steps[None]:
        command = Command(self.proc_params["opcode"], reset=not self._graph.wiring.streaming)
        for number in count():
            self._error = None
            yield from self.iterate(command, self._sample())
            if self._graph.plasticity:
                (key,) = sample_keys(self.proc_params["seed"], 0, np.array([number])).tolist()
                yield from self._idle() if self._error else self.adapt(key, 2**RATE_BITS)

    def _sample(self) -> dict[str, Words]:
        wiring, preparation = self._graph.wiring, self._binder.sampler.preparation
        registers = {
            (each.layer, name): np.zeros((1, each.size), np.int64)
            for each in wiring.populations
            for name in each.fed
        }
        try:
            if not (np.isfinite(self._x).all() and np.isfinite(self._y).all()):
                raise RunError("an input or a target is not a finite number")
            batch = Batch.of(
                preparation.input.centred(self._x[None]), preparation.output.scaled(self._y[None])
            )
            batch = replace(batch, frames=self._frames)
            self._binder.feed(registers, batch, PHASES)
        except RunError as error:
            self._error = error
        return wiring.sample(registers, 0)

    def _on_reports(self, reports: Reports) -> None:
        populations = {each.layer: each for each in self._graph.wiring.populations}

        def read(layer: str, register: str) -> Integers:
            return populations[layer].read(reports[layer], register)

        primed = self._binder.predictions(read)
        (self._prediction,) = self._binder.sampler.preparation.answers(primed[None])
        self._error = self._error or self._graph.wiring.first_error(reports)
        if self._error:  # raising it would hang whatever this is wired to
            print(f"error at step {self.time_step}: {self._error}", file=sys.stderr, flush=True)
            self._prediction[...] = np.nan
        else:
            self._frames.keep(self._binder.real(read, self._binder.bindings.shown))
        self._frames.ages[...] = 0 if self._error else self._frames.ages + 1
