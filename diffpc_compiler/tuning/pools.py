"""Sharing trials out among workers, any of which may die."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Protocol

from diffpc_compiler.tuning.bench import Bench
from diffpc_compiler.tuning.trials import Trial

MOST_DEATHS = 3


class Pool(Protocol):
    """A worker has one trial at a time, so that its death is held against no other."""

    def offer(self, trial: Trial) -> bool:
        """Start the trial, if a worker is free."""

    def collect(self) -> list[Trial]:
        """Wait a while for trials to end. One whose worker has died comes back as it was."""

    def close(self) -> None: ...


class ThisProcess:
    def __init__(self, bench: Bench) -> None:
        self._bench, self._next = bench, list[Trial]()

    def offer(self, trial: Trial) -> bool:
        if self._next:
            return False
        self._next.append(trial)
        return True

    def collect(self) -> list[Trial]:
        return [self._bench.run(self._next.pop())]

    def close(self) -> None:
        pass


def run_all(pool: Pool, trials: Iterable[Trial], say: Callable[[object], None]) -> Iterator[Trial]:
    """Each trial as it finishes."""
    waiting, running, deaths = deque(trials), 0, Counter[int]()
    while waiting or running:
        while waiting and pool.offer(waiting[0]):
            waiting.popleft()
            running += 1
        for trial in pool.collect():
            running -= 1
            if trial.outcome or trial.error:
                yield trial
                continue
            deaths[trial.number] += 1
            if deaths[trial.number] < MOST_DEATHS:
                say(f"{trial} lost its worker, and will run again")
                waiting.append(trial)
            else:
                cause = f"{MOST_DEATHS} workers died while running it. It may need more memory"
                yield replace(trial, error=cause)
