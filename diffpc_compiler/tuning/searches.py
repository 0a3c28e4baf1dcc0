"""Which trials to run."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from diffpc_compiler.errors import TuneError
from diffpc_compiler.extras import require
from diffpc_compiler.tuning.choice import Rule
from diffpc_compiler.tuning.heuristic import Heuristic
from diffpc_compiler.tuning.space import Axis, Choices, Interval, Steps
from diffpc_compiler.tuning.trials import Point, Subject, Trial

DEFAULT_TRIALS = 30
LARGEST_GRID = 1000


class Search(Protocol):
    """It goes in rounds, so that neither the workers nor a stop can change what it proposes."""

    def propose(self, done: Sequence[Trial]) -> list[Point]:
        """The round that follows these trials, or nothing if the search is over."""

    def __str__(self) -> str:
        """What a study that is resumed must agree on."""


@dataclass(frozen=True)
class Grid:
    axes: Sequence[Choices | Steps]

    def __str__(self) -> str:
        return f"a grid of {' '.join(map(str, self.axes))}"

    def propose(self, done: Sequence[Trial]) -> list[Point]:
        columns = [[(a.key, a.value(index)) for index in range(a.count)] for a in self.axes]
        return [] if done else [dict(row) for row in itertools.product(*columns)]


def plan(
    subject: Subject, axes: Sequence[Axis], rule: Rule, trials: int | None, at_once: int, seed: int
) -> Search:
    """The paper's heuristic, a grid or Optuna, as the axes and the number of trials call for."""
    if not axes:
        if trials:
            raise TuneError("--trials needs something to search, as in --search schedule.n=3..8")
        return Heuristic.of(subject)
    listed = [axis for axis in axes if not isinstance(axis, Interval)]
    if not trials and len(listed) == len(axes):
        if (size := math.prod(axis.count for axis in listed)) > LARGEST_GRID:
            raise TuneError(
                f"this grid has {size:,} points, and the most is {LARGEST_GRID:,}. "
                "Give its ranges a step, as in 100..800:100, or draw from it with --trials"
            )
        return Grid(listed)
    require("optuna", extra="tune")
    from diffpc_compiler.tuning.sampling import Sampling

    return Sampling(axes, rule, trials or DEFAULT_TRIALS, at_once, seed)
