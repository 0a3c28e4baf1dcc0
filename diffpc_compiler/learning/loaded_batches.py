"""Learning from the batches that a loader gives, one step for each."""

from collections.abc import Callable
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from diffpc_compiler.backend import Engine
from diffpc_compiler.data.loaders import Loader, pairs
from diffpc_compiler.data.reading import reading
from diffpc_compiler.learning.batches import WATCH, ShuffledBatches
from diffpc_compiler.learning.course import Course
from diffpc_compiler.learning.history import Epoch
from diffpc_compiler.learning.learner import Learner
from diffpc_compiler.learning.upkeep import keep_up
from diffpc_compiler.runtime import Batch, sample_keys


class LoadedBatches(ShuffledBatches):
    """The loader does the shuffling. `data` is only a sample of it, for probes and the verdict."""

    def __init__(
        self, learner: Learner, data: Batch, held_out: Batch | None, course: Course, loader: Loader
    ) -> None:
        super().__init__(learner, data, held_out, course)
        self.loader = loader

    def count_unscored(self, done: int, epoch: Epoch) -> int:
        return 0

    def _learn(self, engine: Engine, should_stop: Callable[[], bool]) -> None:
        """A pass may have more or fewer batches than the first had. The course keeps to that."""
        learner, course, targets = self.learner, self.course, list[NDArray[Any]]()
        learnt, seen = course.done % course.batches, self.epoch.train.samples
        end = course.done - learnt + course.batches
        for number, (x, y) in islice(enumerate(pairs(self.loader.source), 1), learnt, None):
            with reading(f"batch {number}"):
                batch = learner.intake.labelled(x, y)
            keys = sample_keys(learner.seed, self.epoch.number - 1, batch.rows + seen)
            batch, seen = replace(batch, keys=keys), seen + len(batch)
            assert batch.y is not None
            steps = len(batch) if course.settings.kind == "local" else 1
            self.unscored += engine.learn_span(batch, learner.optimizer, [course.rate()] * steps)
            targets.append(batch.y.copy())  # a loader may use its memory again
            is_due = self._until_review() == 1 and number <= course.batches
            course.done = min(course.done + 1, end - 1)
            if number % WATCH == 1:
                engine.keep_stable(batch[len(batch) - len(batch) // steps :], self._probe)
            keep_up(engine, course.elapsed)
            if is_due:
                self._review()
            if should_stop() and number < course.batches:
                break
            if number % WATCH == 1 and number + WATCH <= course.batches:
                self._score(np.concatenate(targets))
                targets.clear()
        else:
            course.done = end
        if targets:
            self._score(np.concatenate(targets))
