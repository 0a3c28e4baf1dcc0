"""The search of the paper's appendix 7.5: lengthen the cycle while it helps, then shorten it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from diffpc_compiler.errors import TuneError
from diffpc_compiler.tuning.space import fixed_keys
from diffpc_compiler.tuning.trials import NetworkTemplate, Point, Trial

N, A = "schedule.n", "schedule.a"
PATIENCE = 2
"""The number of longer cycles that must fail to beat a length for accuracy to have saturated."""
ROUND = PATIENCE + 1
MOST_LENGTHS = 4 * ROUND
MOST_SHORTENING = 3
LONGEST, LARGEST_M = 24, 16


@dataclass(frozen=True)
class HeuristicSearch:
    common: Point
    """The settings that all trials share: m, the cycles, and a kind of schedule that has an m."""
    lengths: range

    @classmethod
    def of(cls, template: NetworkTemplate) -> HeuristicSearch:
        network, fixed = template.network({}), fixed_keys(template)
        schedule, common = network.settings.schedule, {}
        if schedule.kind == "constant_decay":
            common["schedule.kind"] = "cyclic_decay"
        if clash := fixed & {N, A, *common}:
            raise TuneError(
                f"with no --search, tune chooses {min(clash)} itself. "
                "Leave it out of --set, or say what to search"
            )

        # The first threshold is the largest that an activation can exceed: 4 for relu6. Where
        # one has no ceiling there is no range to go by, and the network's own m stands.
        m, ceilings = schedule.m, [layer.activation.bounds[1] for layer in network.hidden]
        if ceilings and math.inf not in ceilings and "schedule.m" not in fixed:
            m = max(math.ceil(math.log2(max(ceilings))) - 1, -LARGEST_M)
        rest = {"schedule.m": str(m)}
        if schedule.cycles:
            rest["schedule.cycles"] = str(max(schedule.cycles, 2 * network.depth))
        common |= {key: value for key, value in rest.items() if key not in fixed}
        # An error is about 1 at most, so a cycle that never gets down to 1/2 would send none.
        shortest = max(m, 0) + 2
        return cls(common, range(shortest, min(shortest + MOST_LENGTHS, LONGEST + 1)))

    def __str__(self) -> str:
        return "the paper's search of n, and then of a"

    def propose(self, done: Sequence[Trial]) -> list[Point]:
        if any(trial.settings[A] != "1" for trial in done):
            return []
        saturated = _saturation(done)
        is_sure = saturated is not None and len(done) - saturated > PATIENCE
        if not is_sure and (longer := self.lengths[len(done) :][:ROUND]):
            return [self._point(n, 1) for n in longer]
        if saturated is None:
            return []
        # k fewer ticks lose the k finest thresholds, and a decay to 1/2^k wins them back.
        n = self.lengths[saturated]
        return [self._point(n - k, 0.5**k) for k in range(1, min(MOST_SHORTENING + 1, n))]

    def _point(self, n: int, a: float) -> Point:
        return {**self.common, N: str(n), A: f"{a:g}"}


def _saturation(done: Sequence[Trial]) -> int | None:
    """The index of the first trial that scores within a standard error of the best."""
    outcomes = {index: trial.outcome for index, trial in enumerate(done) if trial.outcome}
    if not outcomes:
        return None
    best = max(outcomes.values(), key=lambda outcome: outcome.objective)
    return next(
        index
        for index, each in outcomes.items()
        if each.objective >= best.objective - best.standard_error
    )
