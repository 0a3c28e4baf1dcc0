"""A stream in spikes, on any fixed-point target."""

import numpy as np
from numpy.typing import NDArray

from diffpc_compiler.engines.engine import Setup
from diffpc_compiler.engines.fixed_point import FixedPointTarget
from diffpc_compiler.errors import CompileError
from diffpc_compiler.formats.weights import FEW_BITS
from diffpc_compiler.ir import INFERENCE, PHASES, Graph
from diffpc_compiler.network import Bias, Connection
from diffpc_compiler.streams.corrections import Corrections
from diffpc_compiler.streams.engine import StreamEngine
from diffpc_compiler.streams.learner import Learner, Sent, Unbounded
from diffpc_compiler.streams.updates import Updates
from diffpc_compiler.training.batches import Batch


class SpikingLearner(Learner):
    engine: StreamEngine

    def __init__(self, target: FixedPointTarget, setup: Setup, threshold: float) -> None:
        self.engine, self._network = StreamEngine(target, setup), setup.network
        self._updates = Updates(setup.network, threshold, setup.parameters, self.engine.integers)
        self._rows = {name: self._updates.of[name].changed for name in self._updates.products}
        self._graph: Graph | None = None
        self._rate: float | None = None

    def reset(self) -> None:
        self.engine.is_fresh = True

    def show(self, frame: Batch) -> tuple[NDArray[np.float64], Sent]:
        engine = self.engine
        engine.run(frame, INFERENCE if frame.y is None else PHASES)
        # Taken at once, as a tally that ran for ever would wrap.
        spikes, sent = engine.machine.take_spikes(), {"s_A": 0, "s_e": 0}
        for (_, port), counts in spikes.relaxation.items():
            sent["s_e" if port == "s_e" else "s_A"] += int(counts.sum())
        outputs = engine.real(self._network.output.name, "y_P")
        return outputs, Sent(sum(spikes.priming.values()), sent["s_A"], sent["s_e"])

    def learn(self, rate: float) -> int:
        engine, machine, updates = self.engine, self.engine.machine, self._updates
        if self._graph is not engine.graph:
            self._follow_formats()
        if self._rate != rate:
            self._scale(rate)
        machine.sum_updates(self._factors, updates.steps)
        for name, c in updates.products.items():
            update, post = updates.of[name], machine.read(c.target, "post")[0, c.neurons]
            update.pre[...] = machine.presynaptic(c)[0]
            update.post[...] = post * self._post_factors[name]
        applied = updates.apply()
        if applied.changed:
            self._corrections.add(applied.changed)
            machine.reload(engine.integers, self._rows)
        if applied.outgrown:
            try:
                engine.review()
            except CompileError as error:
                raise Unbounded from error
        return applied.updates

    def _follow_formats(self) -> None:
        engine = self.engine
        self._graph, self._rate = engine.graph, None
        self._corrections = Corrections(engine, self._updates)
        for name, update in self._updates.of.items():
            format, values = engine.formats.weights[name], engine.parameters[name]
            ceiling = (format.limit + 0.5) * format.step
            if format.bits <= FEW_BITS:  # whose formats clip the largest weights on purpose
                ceiling = max(ceiling, 2 * float(values.max()), -2 * float(values.min()))
            update.round_to(format, ceiling)

    def _scale(self, rate: float) -> None:
        """What turns each sum of integer products into a step."""
        self._rate, products = rate, self._updates.products
        factors = {key: rate * step for key, step in self.engine.update_steps.items()}
        self._post_factors = {name: factors.pop(c) for name, c in products.items()}
        self._factors: dict[Connection | Bias, float] = factors
