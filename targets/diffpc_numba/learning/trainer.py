"""The trainer: a loop over batches in machine code, as Python costs more than a small batch."""

import weakref
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from diffpc_compiler.engines.fixed_point import FixedPointEngine, Trainer
from diffpc_compiler.engines.local import plastic_rate
from diffpc_compiler.ir import PHASES
from diffpc_compiler.native.kernel import Kernel
from diffpc_compiler.native.structs import Pointer, Struct
from diffpc_compiler.native.team import THREADS, Step, in_order, launch, run_step, table_of
from diffpc_compiler.standalone.feeding import feed_targets
from diffpc_compiler.training.batches import Batch
from diffpc_compiler.training.optimizer import Optimizer
from diffpc_numba.learning.simulator import LearningSimulator
from diffpc_numba.learning.sums import UpdateSums, operands_of, shares_weight, weight_update
from diffpc_numba.runtime.schedule.pipeline import Pipeline, write_integers


class Batches(Struct):
    steps: Pointer[np.int64]
    """Two steps: one runs a batch, and the other updates the weights."""
    size: int
    fault: Pointer[np.int64]
    done: Pointer[np.int64]


class NumbaTrainer(Trainer):
    def __init__(
        self, engine: FixedPointEngine, simulator: LearningSimulator, optimizer: Optimizer
    ) -> None:
        self._simulator, self._optimizer = simulator, optimizer
        self._engine = weakref.proxy(engine)  # a cycle would hold its memory until a collection
        self._pipeline: Pipeline | None = None
        self._done = np.zeros(1, np.int64)

    def learn(self, span: Batch, rates: Sequence[float]) -> NDArray[np.float64]:
        engine, simulator, optimizer = self._engine, self._simulator, self._optimizer
        size, output = len(span) // len(rates), engine.network.output
        simulator.reserve(max(size, THREADS * simulator.tile))
        simulator.inputs(size)
        if not (self._pipeline and self._pipeline.suits(span.x)):
            self._pipeline = self._build(span.x)
        assert span.y is not None
        assert span.keys is not None
        targets = np.empty((len(span), output.size), np.int64)
        state = engine.formats.layers[output.name].state
        feed_targets(targets, output.name, span.y[span.rows], state)
        self._targets.set(samples=targets)
        if simulator.plastic:
            simulator.plastic.schedule(span.keys, [plastic_rate(r, optimizer) for r in rates])
        else:
            self._sums.scale(engine.mean_factors(size), size)
            optimizer.schedule(rates)
        outputs = self._pipeline.choose(span)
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
        pipeline = Pipeline(simulator, engine.formats, engine.setup.preparation, x)
        self._targets = pipeline.transfer("y", np.zeros(0, np.int64))
        if plastic := simulator.plastic:
            packing = simulator.packing(simulator.projections, plastic.used)
            keeping, learning = [], in_order([plastic.adapting(simulator.layers), packing])
        else:
            self._sums, learning = self._optimizer_step()
            keeping = [self._sums.per_sample]
        feeding = [Step(write_integers, self._targets)]
        self._running, self._tiles = pipeline.running(PHASES, feeding, keeping)
        steps = table_of([self._running, learning])
        batches = Batches(steps=steps, fault=simulator.faults.cell, done=self._done)
        self._step = Step(_learn, batches)
        return pipeline

    def _optimizer_step(self) -> tuple[UpdateSums, Step]:
        """The update sums, and a step that sums, optimises and packs, fused where a link allows."""
        engine, simulator, optimizer = self._engine, self._simulator, self._optimizer
        projections, fused = simulator.projections, {}
        for each in [] if optimizer.settings.clip else projections:
            if (name := each.link.connection.weight) and not shares_weight(each, projections):
                pre, post = operands_of(each, simulator.layers)
                rows, update = partial(optimizer.stepping_rows, name), weight_update(each.link)
                if steps := update.fused_step(pre, post, rows, engine.integers[name]):
                    fused[each.link.connection] = steps
        sums = UpdateSums(
            projections, simulator.layers, engine.update_steps, optimizer.gradients, fused
        )
        done = {connection.weight for connection in fused}
        stepping = optimizer.stepping(name for name in engine.integers if name not in done)
        rest = [each for each in projections if each.link.connection not in fused]
        return sums, in_order([sums.per_batch, stepping, simulator.packing(rest, engine.integers)])


@Kernel
def _learn(b: Batches, start: int, stop: int, tick: int, thread: int) -> None:
    for index in range(start, stop):
        run_step(b.steps, 0, 0, b.size, index * b.size, thread)
        if b.fault[0]:
            return
        run_step(b.steps, 1, 0, 1, index, thread)
        b.done[0] = index + 1
