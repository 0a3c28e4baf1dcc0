"""Worker pools, and the loop that runs trials on one and retries those whose worker dies."""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Protocol

from diffpc_compiler.tuning.trials import Trial

MAX_ATTEMPTS = 3
Say = Callable[[object], None]


class Pool(Protocol):
    """Workers that run one trial each at a time, so that a death is blamed on the right trial."""

    def try_submit(self, trial: Trial) -> bool:
        """Start the trial if a worker is free, and say whether one was."""

    def collect(self) -> list[Trial]:
        """The trials that have ended, after a wait. One whose worker died has no result."""

    def close(self) -> None: ...


def run_all(pool: Pool, trials: Iterable[Trial], say: Say) -> Iterator[Trial]:
    """The trials with their results, in the order in which they finish."""
    waiting, running, deaths = deque(trials), 0, Counter[int]()
    while waiting or running:
        while waiting and pool.try_submit(waiting[0]):
            waiting.popleft()
            running += 1
        for trial in pool.collect():
            running -= 1
            if trial.outcome or trial.error:
                yield trial
                continue
            deaths[trial.number] += 1
            if deaths[trial.number] < MAX_ATTEMPTS:
                say(f"{trial} lost its worker, and will run again")
                waiting.append(trial)
            else:
                cause = f"{MAX_ATTEMPTS} workers died while running it. It may need more memory"
                yield replace(trial, error=cause)
