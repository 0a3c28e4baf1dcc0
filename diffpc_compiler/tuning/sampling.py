"""Drawing trials with Optuna's tree-structured Parzen estimator.

Each round gets a new Optuna study, made from the trials so far. So our journal is the only state.
"""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np
import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)

from diffpc_compiler.tuning.selection import SelectionRule
from diffpc_compiler.tuning.space import Axis, Choices, Interval, Steps
from diffpc_compiler.tuning.trials import Point, Trial

STARTUP_TRIALS = 8
"""The size of the first round, which is random because there is nothing yet to learn from."""
GUIDED_DRAWS, DRAWS = 4, 500
"""The draws allowed to find an untried point: from the estimator, and in all."""


@dataclass(frozen=True)
class TPESearch:
    axes: Sequence[Axis]
    rule: SelectionRule
    trials: int
    at_once: int
    seed: int

    def __str__(self) -> str:
        return f"draws from {' '.join(map(str, self.axes))}, {self.at_once} at once"

    def propose(self, done: Sequence[Trial]) -> list[Point]:
        wanted = min(
            self.at_once if done else max(self.at_once, STARTUP_TRIALS), self.trials - len(done)
        )
        if wanted <= 0:
            return []
        seed = int(np.random.SeedSequence([self.seed, len(done)]).generate_state(1)[0])
        points = [trial.settings for trial in done]
        with _quiet():
            sampler = optuna.samplers.TPESampler(
                seed=seed, n_startup_trials=STARTUP_TRIALS, constant_liar=True
            )
            guided = optuna.create_study(sampler=sampler)
            guided.add_trials(self._history(done))
            blind = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed ^ 1))
            for _ in range(wanted):
                draws = (self._draw(guided if k < GUIDED_DRAWS else blind) for k in range(DRAWS))
                if (point := next((p for p in draws if p not in points), None)) is None:
                    break  # the space has run out
                points.append(point)
        return points[len(done) :]

    def _draw(self, study: optuna.Study) -> Point:
        drawn = study.ask(self._distributions()).params
        return {axis.key: axis.value(drawn[axis.key]) for axis in self.axes}

    def _distributions(self) -> dict[str, BaseDistribution]:
        return {axis.key: _distribution(axis) for axis in self.axes}

    def _history(self, done: Sequence[Trial]) -> Iterator[optuna.trial.FrozenTrial]:
        """The trials, valued by rank. The estimator needs no more, and failures can come last."""

        def badness(trial: Trial) -> tuple[float, ...]:
            if not (outcome := trial.outcome):
                return (np.inf,)
            return self.rule.excess(outcome), -outcome.objective, *outcome.cost

        for rank, trial in enumerate(sorted(done, key=badness)):
            yield optuna.trial.create_trial(
                params={axis.key: _drawn(axis, trial.settings[axis.key]) for axis in self.axes},
                distributions=self._distributions(),
                value=rank,
            )


def _distribution(axis: Axis) -> BaseDistribution:
    """Optuna's distribution for an axis. Lists and steps are drawn by index."""
    match axis:
        case Choices():
            return CategoricalDistribution(range(axis.count))
        case Steps():
            return IntDistribution(0, axis.count - 1)
        case Interval(is_whole=True):
            return IntDistribution(int(axis.low), int(axis.high), log=axis.is_log)
    return FloatDistribution(axis.low, axis.high, log=axis.is_log)


def _drawn(axis: Axis, value: str) -> Any:
    """The parameter that Optuna would have drawn to give this value."""
    match axis:
        case Choices():
            return axis.values.index(value)
        case Steps():
            return round((Decimal(value) - axis.low) / axis.step)
    return int(value) if axis.is_whole else float(value)


@contextmanager
def _quiet() -> Iterator[None]:
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
            yield
    finally:
        optuna.logging.set_verbosity(verbosity)
