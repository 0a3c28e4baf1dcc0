"""Search strategies, which propose the trials to run."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from diffpc_compiler.errors import TuneError
from diffpc_compiler.support.extras import require
from diffpc_compiler.tuning.heuristic import HeuristicSearch
from diffpc_compiler.tuning.selection import SelectionRule
from diffpc_compiler.tuning.space import Axis, Choices, Interval, Steps
from diffpc_compiler.tuning.trials import NetworkTemplate, Point, Trial

DEFAULT_TRIALS = 30
LARGEST_GRID = 1000


class Search(Protocol):
    """A strategy that proposes in rounds, so that no worker count or stop changes its trials."""

    def propose(self, done: Sequence[Trial]) -> list[Point]:
        """The round that follows these trials, or nothing if the search is over."""

    def __str__(self) -> str:
        """A description of the search, which a resumed study must match."""


@dataclass(frozen=True)
class GridSearch:
    axes: Sequence[Choices | Steps]

    def __str__(self) -> str:
        return f"a grid of {' '.join(map(str, self.axes))}"

    def propose(self, done: Sequence[Trial]) -> list[Point]:
        columns = [[(a.key, a.value(index)) for index in range(a.count)] for a in self.axes]
        return [] if done else [dict(row) for row in itertools.product(*columns)]


def make_search(
    template: NetworkTemplate,
    axes: Sequence[Axis],
    rule: SelectionRule,
    trials: int | None,
    at_once: int,
    seed: int,
) -> Search:
    """The paper's heuristic, a grid or Optuna, as the axes and the number of trials call for."""
    if not axes:
        if trials:
            raise TuneError("--trials needs something to search, as in --search schedule.n=3..8")
        return HeuristicSearch.of(template)
    listed = [axis for axis in axes if not isinstance(axis, Interval)]
    if not trials and len(listed) == len(axes):
        if (size := math.prod(axis.count for axis in listed)) > LARGEST_GRID:
            raise TuneError(
                f"this grid has {size:,} points, and the most is {LARGEST_GRID:,}. "
                "Give its ranges a step, as in 100..800:100, or draw from it with --trials"
            )
        return GridSearch(listed)
    require("optuna", extra="tune")
    from diffpc_compiler.tuning.sampling import TPESearch

    return TPESearch(axes, rule, trials or DEFAULT_TRIALS, at_once, seed)
