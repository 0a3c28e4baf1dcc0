"""The trainer: a loop over batches in machine code, as Python costs more than a small batch."""

import weakref
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from diffpc_compiler.backend import FixedPointEngine, KernelOptimizer, Trainer, plastic_rate
from diffpc_compiler.ir import PHASES
from diffpc_compiler.native import (
    THREADS,
    Kernel,
    Pointer,
    Step,
    Struct,
    in_order,
    launch,
    run_step,
    table_of,
)
from diffpc_compiler.runtime import Batch
from diffpc_numba.learning.simulator import LearningSimulator
from diffpc_numba.learning.sums import UpdateSums, operands_of, tensors_of, weight_update
from diffpc_numba.runtime.schedule.pipeline import Pipeline, write_integers


class Batches(Struct):
    steps: Pointer[np.int64]
    """Two steps: one runs a batch, and the other updates the weights."""
    size: int
    fault: Pointer[np.int64]
    done: Pointer[np.int64]


class NumbaTrainer(Trainer):
    def __init__(
        self, engine: FixedPointEngine, simulator: LearningSimulator, optimizer: KernelOptimizer
    ) -> None:
        self._simulator, self._optimizer = simulator, optimizer
        self._engine = weakref.proxy(engine)  # a cycle would hold its memory until a collection
        self._pipeline: Pipeline | None = None
        self._done = np.zeros(1, np.int64)

    def learn(self, span: Batch, rates: Sequence[float]) -> NDArray[np.float64]:
        engine, simulator, optimizer = self._engine, self._simulator, self._optimizer
        size, network = len(span) // len(rates), engine.network
        simulator.reserve(max(size, THREADS * simulator.tile))
        simulator.inputs(size)
        if not (self._pipeline and self._pipeline.suits(span.x)):
            self._pipeline = self._build(span.x)
        assert span.keys is not None
        targets = np.empty((len(span), network.output_size), np.int64)
        for name, transfer in self._clamps.items():
            engine.binder.clamp(name, span, targets[:, network.columns[name[0]]])
            transfer.set(samples=targets)
        if simulator.plastic:
            shares = [plastic_rate(rate, optimizer.settings) for rate in rates]
            simulator.plastic.schedule(span.keys, shares)
        else:
            self._sums.scale(engine.factors(optimizer.gain(rates[0]), size), size)
            optimizer.schedule(rates)
        outputs = self._pipeline.select(span)
        self._pipeline.read_from(span)
        self._tiles.set(shown=len(span) - size)
        self._step.arguments.set(size=size)
        simulator.faults.cell[0] = self._done[0] = 0
        try:
            launch(self._step, len(rates))
        finally:
            optimizer.steps += 0 if simulator.plastic else int(self._done[0])
        if simulator.faults.cell[0]:
            simulator.undo_spike_counts(
                replace(self._running, tick=int(self._done[0]) * size), size
            )
        return outputs[: self._done[0] * size]

    def _build(self, x: NDArray[Any]) -> Pipeline:
        engine, simulator = self._engine, self._simulator
        pipeline = Pipeline(simulator, engine.binder, x, engine.network.settings.augment)
        clamped = engine.binder.clamped(PHASES)
        self._clamps = {name: pipeline.transfer(name, np.zeros(0, np.int64)) for name in clamped}
        if plastic := simulator.plastic:
            packing = simulator.packing(simulator.learning, plastic.used)
            keeping, learning = [], in_order([plastic.adapting(simulator), packing])
        else:
            self._sums, learning = self._optimizer_step()
            keeping = [self._sums.per_sample]
        feeding = [Step(write_integers, transfer) for transfer in self._clamps.values()]
        self._running, self._tiles = pipeline.running(PHASES, feeding, keeping)
        steps = table_of([self._running, learning])
        batches = Batches(steps=steps, fault=simulator.faults.cell, done=self._done)
        self._step = Step(_learn, batches)
        return pipeline

    def _optimizer_step(self) -> tuple[UpdateSums, Step]:
        """The update sums, and a step that sums, optimises and packs, fused where a link allows."""
        engine, simulator, optimizer = self._engine, self._simulator, self._optimizer
        projections, updates, fused = simulator.projections, engine.graph.bindings.updates, {}
        for each in [] if optimizer.settings.clip else projections:
            c = each.link.connection
            if (name := c.weight) and c in updates and not engine.network.is_shared(c):
                pre, post = operands_of(each, simulator.layers, updates[c])
                rows, update = partial(optimizer.stepping_rows, name), weight_update(each.link)
                if steps := update.fused_step(pre, post, rows, engine.integers[name]):
                    fused[c] = steps
        gradients = tensors_of(engine.update_steps, optimizer.gradients)
        sums = UpdateSums(simulator, updates, gradients, fused)
        done = {connection.weight for connection in fused} | engine.network.frozen
        stepping = optimizer.stepping(name for name in engine.integers if name not in done)
        rest = [each for each in projections if each.link.connection.weight not in done]
        return sums, in_order([sums.per_batch, stepping, simulator.packing(rest, engine.loaded)])


@Kernel
def _learn(b: Batches, start: int, stop: int, tick: int, thread: int) -> None:
    for index in range(start, stop):
        run_step(b.steps, 0, 0, b.size, index * b.size, thread)
        if b.fault[0]:
            return
        run_step(b.steps, 1, 0, 1, index, thread)
        b.done[0] = index + 1
