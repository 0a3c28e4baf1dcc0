"""The machine of a model in this process: the simulator, and all that changes its weights."""

import math
from collections.abc import Iterable, Mapping
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from diffpc_compiler.backend import Integers
from diffpc_compiler.native import Step, in_order, in_parallel, launch
from diffpc_compiler.runtime import (
    Architecture,
    Bias,
    Connection,
    Factors,
    Totals,
    Updates,
    check_sum,
)
from diffpc_numba.learning.plasticity import PlasticWeights, Rules
from diffpc_numba.learning.sums import UpdateSums, tensors_of, weight_update
from diffpc_numba.runtime.links import Link, Projection
from diffpc_numba.runtime.plans import Wiring
from diffpc_numba.runtime.schedule.pipeline import PipelinedSimulator
from diffpc_numba.runtime.schedule.simulator import packing


class LearningSimulator(PipelinedSimulator):
    def __init__(
        self, network: Architecture, wiring: Wiring, modules: Mapping[str, ModuleType], rules: Rules
    ) -> None:
        super().__init__(network, wiring, modules)
        self._rules = rules
        learnt = network.weight_shapes().keys() - network.frozen
        self.learning = [p for p in self.projections if p.link.connection.weight in learnt]
        """The projections whose weights a step changes, and so must be packed again."""
        self.plastic: PlasticWeights | None = None

    def _allocate(self, rows: int) -> None:
        self._summed: tuple[int, object] = 0, None
        """The number of sums and the `out` for which steps were last built."""
        super()._allocate(rows)

    def packing(self, projections: Iterable[Projection], weights: Mapping[str, Any]) -> Step:
        """A step that packs these projections' weights, and the biases that learn."""
        layers = (each for each in self.layers.values() if not each.layer.is_frozen)
        return packing(projections, layers, weights)

    def reload(self, weights: Mapping[str, Integers], changed: Mapping[str, NDArray[Any]]) -> None:
        def repacking(arrays: Mapping[str, Any]) -> Step:
            updates = (weight_update(each.link) for each in self.learning)
            steps = [step for update in updates for step in update.repacking(arrays, changed)]
            return in_order([*steps, self.packing([], arrays)])

        self._load(weights, "changed" if changed else "learnt", repacking)

    def seen(self, connection: Connection, register: str) -> Integers:
        if not connection.pool:
            return self.read(connection.source, register)
        projection = self._by_connection[connection]
        pooled = projection.pooled(register, self.layers[connection.source].registers[register])
        return pooled[: self._count].take(projection.link.source, axis=1)

    def sum_updates(
        self, updates: Updates, factors: Factors, out: Mapping[str, NDArray[Any]]
    ) -> None:
        if len(factors) != self._summed[0] or out is not self._summed[1]:
            self._build_sums(updates, tensors_of(factors, out), out)
        for c in self._unproved:
            pre, post = self.seen(c, updates[c].pre_register), self.read(*updates[c].post)
            check_sum(int(np.abs(pre).max()) * int(np.abs(post).max()) * post.size)
        self._sums.scale(factors, self._count)
        launch(self._summing, self._count)

    def add_updates(self, updates: Updates, totals: Totals) -> None:
        if totals is not self._summed[1]:
            self._build_sums(updates, totals, totals)
        self._sums.scale(dict.fromkeys(totals, 1.0), self._count)
        launch(self._summing, self._count)

    def _build_sums(
        self, updates: Updates, tensors: Mapping[Connection | Bias, NDArray[Any]], owner: object
    ) -> None:
        self._sums = sums = UpdateSums(self, updates, tensors)
        self._summing = in_order([in_parallel(sums.per_sample, self.tile), sums.per_batch])
        self._unproved = self.may_overflow(updates, self._rows)
        self._summed = len(tensors), owner

    def may_overflow(self, updates: Updates, samples: int) -> list[Connection]:
        """The connections whose formats alone do not prove that their update fits 64 bits."""

        def bound(link: Link) -> int:
            c = link.connection
            limits = math.prod(self.layers[n[0]].limit(n[1]) for n in updates[c] if n)
            return limits * samples * link.positions * c.averaged

        learning = (each.link for each in self.learning if each.link.connection in updates)
        return [link.connection for link in learning if bound(link) >= 2**63]

    def forget(self) -> None:
        for layer in self.layers.values():
            for name, register in layer.plan.registers.items():
                if register.source == "program":
                    layer.registers[name][: self._most] = 0
        launch(in_order(self.ticks.forgetting()), self._most)

    def store(self, stored: Mapping[str, Integers]) -> None:
        self.plastic = PlasticWeights(self._rules, self._weights, stored)
        self.load(self.plastic.used)

    def adapt(self, key: int, rate: int) -> None:
        assert self.plastic
        self.plastic.schedule(np.array([key], np.uint64), [rate])
        launch(self.plastic.adapting(self))
        self._load(self.plastic.used, "adapted", partial(self.packing, self.learning))

    def stored(self) -> Mapping[str, Integers]:
        assert self.plastic
        return self.plastic.stored
