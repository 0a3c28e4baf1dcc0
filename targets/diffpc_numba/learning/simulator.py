"""The machine of a model in this process: the simulator, and all that changes its weights."""

from collections.abc import Mapping
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from diffpc_compiler.engines.machine import Integers, check_sum
from diffpc_compiler.native.team import Step, in_order, in_parallel, launch
from diffpc_compiler.network import Connection, Network
from diffpc_numba.learning.plasticity import PlasticWeights, Rules
from diffpc_numba.learning.sums import Factors, UpdateSums, weight_update
from diffpc_numba.runtime.links import Link
from diffpc_numba.runtime.plans import Wiring
from diffpc_numba.runtime.schedule.pipeline import PipelinedSimulator


class _CachedSums(NamedTuple):
    """The steps of `sum_updates`, reused while the number of sums and `out` stay the same."""

    wanted: int
    out: Mapping[str, NDArray[Any]]
    sums: UpdateSums
    step: Step
    may_overflow: list[Connection]


class LearningSimulator(PipelinedSimulator):
    def __init__(
        self, network: Network, wiring: Wiring, modules: Mapping[str, ModuleType], rules: Rules
    ) -> None:
        super().__init__(network, wiring, modules)
        self._rules = rules
        self._weighted = [each.link for each in self.projections if each.link.connection.weight]
        self.plastic: PlasticWeights | None = None

    def _allocate(self, rows: int) -> None:
        self._summing: _CachedSums | None = None
        super()._allocate(rows)

    def reload(self, weights: Mapping[str, Integers], changed: Mapping[str, NDArray[Any]]) -> None:
        def repacking(arrays: Mapping[str, Any]) -> Step:
            updates = map(weight_update, self._weighted)
            steps = [step for update in updates for step in update.repacking(arrays, changed)]
            return in_order([*steps, self.packing([], arrays)])

        self._load(weights, "changed" if changed else "all", repacking)

    def presynaptic(self, connection: Connection) -> Integers:
        if not connection.pool:
            return self.read(connection.source, "pre")
        projection = self.projections[self.network.connections.index(connection)]
        pre = projection.link_pre(self.layers[connection.source].registers["pre"])
        return pre[: self._count, projection.link.source]

    def sum_updates(self, factors: Factors, out: Mapping[str, NDArray[Any]]) -> None:
        kept = self._summing
        if kept is None or kept.wanted != len(factors) or kept.out is not out:
            sums = UpdateSums(self.projections, self.layers, factors, out)
            step = in_order([in_parallel(sums.per_sample, self.tile), sums.per_batch])
            kept = _CachedSums(len(factors), out, sums, step, self.may_overflow(self._rows))
            self._summing = kept
        for c in kept.may_overflow:
            pre, post = self.presynaptic(c), self.read(c.target, "post")
            check_sum(int(np.abs(pre).max()) * int(np.abs(post).max()) * post.size)
        kept.sums.scale(factors, self._count)
        launch(kept.step, self._count)

    def may_overflow(self, samples: int) -> list[Connection]:
        """The connections whose formats alone do not prove that their update fits 64 bits."""

        def bound(link: Link) -> int:
            c = link.connection
            limits = self.layers[c.source].limit("pre") * self.layers[c.target].limit("post")
            return limits * samples * link.positions * c.divisor

        return [link.connection for link in self._weighted if bound(link) >= 2**63]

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
        launch(self.plastic.adapting(self.layers))
        self.load(self.plastic.used)

    def stored(self) -> Mapping[str, Integers]:
        assert self.plastic
        return self.plastic.stored
