"""The pipeline: feeding, running and reading samples with no Python between the steps.

A thread takes every tile of samples through the same few rows of the registers. Those stay in its
cache, where a whole batch would not.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.typing import NDArray

from diffpc_compiler.engines.machine import Predict
from diffpc_compiler.formats import Formats
from diffpc_compiler.native.kernel import Kernel
from diffpc_compiler.native.structs import Pointer, Struct
from diffpc_compiler.native.team import (
    THREADS,
    Step,
    in_order,
    in_parallel,
    launch,
    run_step,
    table_of,
)
from diffpc_compiler.phases import INFERENCE, Phase
from diffpc_compiler.standalone.feeding import chunks
from diffpc_compiler.standalone.preparation import Preparation
from diffpc_compiler.training.batches import Batch, Feeder
from diffpc_numba.runtime.schedule.simulator import Simulator

NO_BATCH = -1
SAMPLES_PER_LAUNCH = 2048
"""The most samples predicted in one launch, because machine code cannot be interrupted."""


class Tiles(Struct):
    steps: Pointer[np.int64]
    """Three steps: one feeds the rows, one runs them, and one reads their results."""
    tile: int
    shown: int
    """The first sample of the one batch that gets a row for each sample, to be read later."""


class Transfer(Struct):
    """A copy between a register's rows and an array with a row for each sample."""

    register: Pointer[Any]
    stride: int
    samples: Pointer[Any]
    size: int
    step: Pointer[np.float64]


class Pipeline:
    """The steps that feed, run and read the simulator, for samples of the type of `x`."""

    def __init__(
        self, simulator: Simulator, formats: Formats, preparation: Preparation, x: NDArray[Any]
    ) -> None:
        network, self.simulator = simulator.network, simulator
        self.layers, self._feeder = simulator.layers, Feeder(network, preparation)
        self._dtype = x.dtype
        fraction, self._output = formats.layers[network.input.name].state.fraction, network.output
        inputs = self.layers[network.input.name].inputs["x_T"]
        self.gathering = self._feeder.gathering(x, inputs, fraction)
        dropping = [
            self._feeder.dropping(each, self.layers[each.name].inputs["gain"])
            for each in network.layers
            if each.dropout
        ]
        self.feeding = [self.gathering, *dropping]
        step = np.array([formats.layers[network.output.name].state.step])
        self._reading = self.transfer("y_P", np.empty(0), step=step)

    def suits(self, x: NDArray[Any]) -> bool:
        """Whether the pipeline is still valid: for this type of sample, and the present memory."""
        return self.layers is self.simulator.layers and x.dtype == self._dtype

    def transfer(self, register: str, samples: NDArray[Any], **more: Any) -> Transfer:
        memory = self.layers[self._output.name].registers[register]
        shape = {"stride": memory.shape[1], "size": self._output.size}
        return Transfer(register=memory, samples=samples, **shape, **more)

    def running(
        self, phases: Sequence[Phase], before: Sequence[Step] = (), after: Sequence[Step] = ()
    ) -> tuple[Step, Tiles]:
        """A step for one batch, whose tick is the number of its first sample."""
        feeding = in_order([*self.feeding, *before])
        taking = in_order([Step(read_reals, self._reading), *after])
        steps = table_of([feeding, self.simulator.ticks.tiled(phases), taking])
        tile = self.simulator.tile
        tiles = Tiles(steps=steps, tile=tile, shown=NO_BATCH)
        return in_parallel(Step(_run_tile, tiles), tile), tiles

    def choose(self, batch: Batch) -> NDArray[np.float64]:
        """Make these the samples to run, and return the array that will get their outputs."""
        outputs = np.empty((len(batch.rows), self._output.size))
        self._feeder.choose(batch)
        self.gathering.arguments.set(source=batch.x)
        self._reading.set(samples=outputs)
        return outputs


class _Predicting(NamedTuple):
    pipeline: Pipeline
    running: Step
    outputs: NDArray[np.float64]


class Predictor:
    """The function that `Machine.predictor` returns, with a pipeline for each type of sample."""

    def __init__(self, simulator: Simulator, formats: Formats, preparation: Preparation) -> None:
        self._simulator, self._formats, self._preparation = simulator, formats, preparation
        self._built: dict[np.dtype[Any], _Predicting] = {}

    def __call__(self, x: NDArray[Any]) -> NDArray[np.float64]:
        outputs = np.empty((len(x), self._simulator.network.output.size))
        for start in range(0, len(x), SAMPLES_PER_LAUNCH):
            part = x[start : start + SAMPLES_PER_LAUNCH]
            built = self._built.get(x.dtype)
            if not (built and built.pipeline.suits(x) and len(part) <= len(built.outputs)):
                built = self._built[x.dtype] = self._build(part)
            built.pipeline.gathering.arguments.set(source=part)
            if self._simulator.fails(built.running, len(part)):
                self._simulator.undo_spike_counts(built.running, len(part))
                self._raise_first_fault(x, start)
            outputs[start : start + len(part)] = built.outputs[: len(part)]
        return outputs

    def _build(self, x: NDArray[Any]) -> _Predicting:
        self._simulator.reserve(THREADS * self._simulator.tile)
        pipeline = Pipeline(self._simulator, self._formats, self._preparation, x)
        outputs = pipeline.choose(Batch(x, None, np.arange(2 * len(x), dtype=np.int64)))
        return _Predicting(pipeline, pipeline.running(INFERENCE)[0], outputs)

    def _raise_first_fault(self, x: NDArray[Any], start: int) -> NoReturn:
        """Raise the fault that other machines would, by running their batches from `start` on."""
        simulator, data = self._simulator, Batch(x, None, np.arange(len(x), dtype=np.int64))
        batches = [data[part] for part in chunks(simulator.network, len(x)) if part.stop > start]
        simulator.reserve(len(batches[0]))
        pipeline = Pipeline(simulator, self._formats, self._preparation, x)
        for batch in batches:
            pipeline.choose(batch)
            launch(in_order(pipeline.feeding), len(batch))
            simulator.run(len(batch), INFERENCE)
        raise AssertionError("a sample failed in one batch and not in another")


class PipelinedSimulator(Simulator):
    """The machine of an emitted package: a simulator that predicts through a `Pipeline`."""

    def predictor(self, formats: Formats, preparation: Preparation) -> Predict | None:
        return Predictor(self, formats, preparation) if self.has_plain_ends else None


@Kernel
def _run_tile(t: Tiles, start: int, stop: int, tick: int, thread: int) -> None:
    first = start if tick == t.shown else thread * t.tile
    last, origin = first + stop - start, tick + start - first
    run_step(t.steps, 0, first, last, origin, thread)
    run_step(t.steps, 1, first, last, 0, thread)
    run_step(t.steps, 2, first, last, origin, thread)


@Kernel
def write_integers(t: Transfer, start: int, stop: int, tick: int, thread: int) -> None:
    for row in range(start, stop):
        for i in range(t.size):
            t.register[row * t.stride + i] = t.samples[(tick + row) * t.size + i]


@Kernel
def read_reals(t: Transfer, start: int, stop: int, tick: int, thread: int) -> None:
    step = t.step[0]
    for row in range(start, stop):
        for i in range(t.size):
            t.samples[(tick + row) * t.size + i] = t.register[row * t.stride + i] * step
