"""The pipeline: feeding, running and reading samples with no Python between the steps.

A thread takes every tile of samples through the same few rows of the registers. Those stay in its
cache, where a whole batch would not.
"""

from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from diffpc_compiler.native import (
    THREADS,
    Augment,
    Kernel,
    KernelSampler,
    Pointer,
    Step,
    Struct,
    in_order,
    in_parallel,
    launch,
    run_step,
    table_of,
)
from diffpc_compiler.runtime import (
    INFERENCE,
    Batch,
    Binder,
    Name,
    Phase,
    Predict,
    Roll,
    chunks,
    register_keys,
)
from diffpc_numba.runtime.schedule.delays import Delays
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
    width: int
    first: int
    size: int
    """The register's neurons are `size` of the array's `width` columns, from `first` on."""
    step: Pointer[np.float64]


class Pipeline:
    """The steps that feed, run and read the simulator, for samples of the type of `x`."""

    def __init__(
        self, simulator: Simulator, binder: Binder, x: NDArray[Any], augment: Augment | None = None
    ) -> None:
        network, bindings, self.simulator = binder.network, binder.bindings, simulator
        self.layers, self._binder, self._dtype = simulator.layers, binder, x.dtype
        self._sampler = sampler = KernelSampler(network, binder.sampler.preparation, augment)
        self._gathering = [
            sampler.gathering(
                x, network.layer(name[0]), self._fed(name), 1 / binder.formats[name].step
            )
            for name in bindings.inputs.items()
        ]
        dropping = [
            sampler.dropping(network.layer(n[0]), self._fed(n)) for n in bindings.gains.items()
        ]
        self._keying = [
            Step(_write_keys, self.transfer(name, np.zeros(0, np.int64)))
            for name in bindings.keys.items()
        ]
        self._delays = Delays(simulator, binder)
        self.feeding = [*self._gathering, *dropping, *self._keying, *self._delays.recalling]
        self._reading = [
            Step(read_reals, self.transfer(name, np.empty(0))) for name in bindings.fitted.items()
        ]

    def _fed(self, name: Name) -> Any:
        return self.layers[name[0]].inputs[name[1]]

    def suits(self, x: NDArray[Any]) -> bool:
        """Whether the pipeline is still valid: for this type of sample, and the present memory."""
        return self.layers is self.simulator.layers and x.dtype == self._dtype

    def transfer(self, name: Name, samples: NDArray[Any]) -> Transfer:
        """A copy to or from a register."""
        network, memory = self._binder.network, self.layers[name[0]].registers[name[1]]
        return Transfer(
            register=memory,
            stride=memory.shape[1],
            samples=samples,
            width=network.output_size,
            first=network.columns.get(name[0], slice(0, 0)).start,
            size=network.layer(name[0]).size,
            step=np.array([self._binder.formats[name].step]),
        )

    def running(
        self, phases: Sequence[Phase], before: Sequence[Step] = (), after: Sequence[Step] = ()
    ) -> tuple[Step, Tiles]:
        """A step for one batch, whose tick is the number of its first sample."""
        feeding = in_order([*self.feeding, *before])
        taking = in_order([*self._reading, *self._delays.keeping, *after])
        steps = table_of([feeding, self.simulator.ticks.tiled(phases), taking])
        tile = self.simulator.tile
        tiles = Tiles(steps=steps, tile=tile, shown=NO_BATCH)
        return in_parallel(Step(_run_tile, tiles), tile), tiles

    def select(self, batch: Batch) -> NDArray[np.float64]:
        """Make these the samples to run, and return the array that will get their outputs."""
        outputs = np.empty((len(batch.rows), self._binder.network.output_size))
        self._sampler.select(batch)
        for step in self._reading:
            step.arguments.set(samples=outputs)
        return outputs

    def read_from(self, batch: Batch) -> None:
        """Take the selected rows, their keys and their past from this batch."""
        for step in self._gathering:
            step.arguments.set(source=batch.x)
        self._delays.select(batch.frames)
        keys = register_keys(batch) if self._keying else None
        for step in self._keying:
            step.arguments.set(samples=keys)


class _InferencePipeline(Pipeline):
    """A pipeline that predicts into `outputs`, for up to twice as many samples as `x` has."""

    def __init__(self, simulator: Simulator, binder: Binder, x: NDArray[Any]) -> None:
        simulator.reserve(THREADS * simulator.tile)
        super().__init__(simulator, binder, x)
        self.rows = np.arange(2 * len(x), dtype=np.int64)
        self.outputs = self.select(Batch(x, None, self.rows))
        self.step, _ = self.running(INFERENCE)


class RollSteps(Struct):
    running: Pointer[np.int64]
    starts: Pointer[np.int64]
    """The first frame of each step, and the end of the last."""


class _RollPipeline(Pipeline):
    def __init__(self, simulator: Simulator, binder: Binder, x: NDArray[Any]) -> None:
        super().__init__(simulator, binder, x)
        self._step = Step(_run_steps, RollSteps(running=table_of([self.running(INFERENCE)[0]])))

    def run(self, roll: Roll) -> NDArray[np.float64] | None:
        """None if it meets a fault."""
        outputs, starts = self.select(roll.frames), np.concatenate([[0], roll.ends])
        self.read_from(roll.frames)
        count = max(1, SAMPLES_PER_LAUNCH // starts[1])
        for first in range(0, len(roll.ends), count):
            self._step.arguments.set(starts=starts[first:])
            if self.simulator.fails(self._step, min(count, len(roll.ends) - first), starts[1]):
                return None
        return outputs


class Predictor:
    """The function that `Machine.predictor` returns, with a pipeline for each type of sample."""

    def __init__(self, simulator: Simulator, binder: Binder) -> None:
        self._simulator, self._binder = simulator, binder
        self._built: dict[np.dtype[Any], _InferencePipeline] = {}

    def __call__(self, x: NDArray[Any]) -> NDArray[np.float64]:
        outputs = np.empty((len(x), self._simulator.network.output_size))
        for start in range(0, len(x), SAMPLES_PER_LAUNCH):
            part = x[start : start + SAMPLES_PER_LAUNCH]
            built = self._built.get(x.dtype)
            if not (built and built.suits(x) and len(part) <= len(built.outputs)):
                built = self._built[x.dtype] = _InferencePipeline(
                    self._simulator, self._binder, part
                )
            built.read_from(Batch(part, None, built.rows[: len(part)]))
            if self._simulator.fails(built.step, len(part)):
                self._simulator.undo_spike_counts(built.step, len(part))
                self._raise_first_fault(x, start)
            outputs[start : start + len(part)] = built.outputs[: len(part)]
        return outputs

    def _raise_first_fault(self, x: NDArray[Any], start: int) -> NoReturn:
        """Raise the fault that other machines would, by running their batches from `start` on."""
        simulator, data = self._simulator, Batch.of(x)
        batches = [data[part] for part in chunks(simulator.network, len(x)) if part.stop > start]
        simulator.reserve(len(batches[0]))
        pipeline = Pipeline(simulator, self._binder, x)
        for batch in batches:
            pipeline.select(batch)
            pipeline.read_from(batch)
            launch(in_order(pipeline.feeding), len(batch))
            simulator.run(len(batch), INFERENCE)
        raise AssertionError("a sample failed in one batch and not in another")


class PipelinedSimulator(Simulator):
    """The machine of an emitted package: a simulator that predicts through a `Pipeline`."""

    _rolling: _RollPipeline | None = None

    def predictor(self, binder: Binder) -> Predict | None:
        return Predictor(self, binder) if self.can_pipeline(binder) else None

    def roll(self, binder: Binder, roll: Roll) -> NDArray[np.float64] | None:
        if not self.can_pipeline(binder):
            return None
        self.reserve(THREADS * self.tile)
        if not (self._rolling and self._rolling.suits(roll.frames.x)):
            self._rolling = _RollPipeline(self, binder, roll.frames.x)
        return self._rolling.run(roll)

    def can_pipeline(self, binder: Binder) -> bool:
        """Whether kernels can do all the binder's work. They keep neurons in their own order."""
        bindings = binder.bindings
        layers = {*bindings.shown, *(layer for layer, _ in bindings.fed())}
        is_reordered = any(self.layers[layer].is_reordered for layer in layers)
        return not (is_reordered or bindings.corrections or bindings.held)


@Kernel
def _run_tile(t: Tiles, start: int, stop: int, tick: int, thread: int) -> None:
    first = start if tick == t.shown else thread * t.tile
    last, origin = first + stop - start, tick + start - first
    run_step(t.steps, 0, first, last, origin, thread)
    run_step(t.steps, 1, first, last, 0, thread)
    run_step(t.steps, 2, first, last, origin, thread)


@Kernel
def _run_steps(r: RollSteps, start: int, stop: int, tick: int, thread: int) -> None:
    for k in range(start, stop):
        run_step(r.running, 0, 0, r.starts[k + 1] - r.starts[k], r.starts[k], thread)


@Kernel
def _write_keys(t: Transfer, start: int, stop: int, tick: int, thread: int) -> None:
    for row in range(start, stop):
        for i in range(t.size):
            t.register[row * t.stride + i] = t.samples[tick + row]


@Kernel
def write_integers(t: Transfer, start: int, stop: int, tick: int, thread: int) -> None:
    for row in range(start, stop):
        for i in range(t.size):
            t.register[row * t.stride + i] = t.samples[(tick + row) * t.width + t.first + i]


@Kernel
def read_reals(t: Transfer, start: int, stop: int, tick: int, thread: int) -> None:
    step = t.step[0]
    for row in range(start, stop):
        for i in range(t.size):
            t.samples[(tick + row) * t.width + t.first + i] = t.register[row * t.stride + i] * step
