"""Pooling: a process between a layer and a synapse, in both directions. It adds no delay."""

from typing import Any

import numpy as np

from diffpc_compiler.runtime import Pool, Winners
from diffpc_loihi2.runtime.clocked import HEADER_SIZE, ClockedModel
from diffpc_loihi2.runtime.lava_api import DynamicProcess, InPort, OutPort, Var
from diffpc_loihi2.runtime.specs import Link, Opcode, Wiring, Words


class PoolProcess(DynamicProcess):
    """A connection's pool. `forward` is the link that it feeds, or None if a pass removed that.

    It also pools the `factors` that its source sends, for any plastic synapses behind it.
    """

    def __init__(
        self, name: str, wiring: Wiring, pool: Pool, forward: Link | None, factors: int
    ) -> None:
        super().__init__(PoolModel, name=name, wiring=wiring, pool=pool, forward=forward)
        wide, narrow = (pool.window.channels * pool.window.pixels,), (pool.outputs,)
        self.declare("commands_", InPort((HEADER_SIZE,)))
        self.declare("report_", OutPort(narrow))
        self.declare("totals", Var(wide))
        self.declare("s_in", InPort(wide), np.int32)
        self.declare("s_out", OutPort(narrow), np.int32)
        self.declare("back_in", InPort(narrow), np.int32)
        self.declare("back_out", OutPort(wide), np.int32)
        self.declare("factors_in", InPort((factors, *wide)))
        self.declare("factors_", OutPort((factors, *narrow)))


class PoolModel(ClockedModel):
    """A pool's model. A max-pool reports its winners; an average sends each window's net count."""

    def __init__(self, parameters: Any) -> None:
        super().__init__(parameters)
        self._pool: Pool = parameters["pool"]
        self._winners: Winners = None
        self._priming = self._wiring.steps(Opcode.INFER)
        forward = parameters["forward"]
        self._worth = self._wiring.arrival_worths(forward) if forward else []

    def _begin(self, sample: Words) -> None:
        if self._command.reset:
            self.totals[...] = 0
            self._winners = self._pool.choose(self.totals[None])

    def _advance(self) -> None:
        # Feedback goes first, because the layer below waits for it before it sends.
        feedback = self.back_in.recv()
        has_feedback = self._is_iterating and feedback.any()
        spread = self._pool.transpose(feedback[None], self._winners)[0] if has_feedback else None
        self.back_out.send(np.zeros_like(self.totals) if spread is None else spread)
        spikes, zeros = self.s_in.recv(), np.zeros_like(feedback)
        will_arrive = self._step + 1 < self._steps and spikes.any()
        self.s_out.send(self._pooled(spikes, self._step + 1) if will_arrive else zeros)
        if self._is_reporting():
            self.report_.send(zeros if self._winners is None else self._winners.ravel())
        if self._command.opcode == Opcode.ADAPT:
            self.factors_.send(np.stack([self._forward(row) for row in self.factors_in.recv()]))

    def _pooled(self, spikes: Any, arrival: int) -> Any:
        if not self._pool.has_winners:
            return self._forward(spikes)
        before = self._forward(self.totals)
        self.totals += spikes.astype(np.int64) * self._worth[arrival]
        if arrival >= self._priming:
            return self._forward(spikes)
        # In priming the winners may change, so send the change in each window's greatest total.
        self._winners = self._pool.choose(self.totals[None])
        return self._forward(self.totals) - before

    def _forward(self, values: Any) -> Any:
        return self._pool.forward(values[None], self._winners)[0]
