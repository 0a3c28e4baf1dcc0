"""Learning from shuffled batches, as `fit` does."""

import math
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from diffpc_compiler.backend.results import Traffic
from diffpc_compiler.errors import RunError
from diffpc_compiler.learning.course import Course
from diffpc_compiler.learning.history import Epoch
from diffpc_compiler.learning.learner import Learner
from diffpc_compiler.learning.probes import probe_of
from diffpc_compiler.runtime import Batch, sample_keys
from diffpc_compiler.runtime.scores import Score
from diffpc_compiler.support.caching import cached_property

WATCH, WATCHED_SAMPLES = 32, 2048
"""The loop checks for divergence and scores its predictions after this many batches or samples,
whichever is later. It does so too after the first batch of a run, and the last of an epoch."""
REVIEW = 1024
EARLY_REVIEWS = (4, 16, 64, 256)
"""Formats are reviewed after these steps, and then after every `REVIEW`."""
LATE, FEWEST_EARLY = 0.75, 48
"""A review is late past this share of a run, unless that is fewer steps than this."""
LOCAL_STEP = 16
"""Under `learn local`, this many samples count as a step."""
PATIENCE = 0.2
"""A span of batches cannot be interrupted, so it is kept to about this many seconds."""
WORSE, WORSE_AT_THE_END = 1000, 20
"""How many times its first value the loss may be. Early steps overshoot, and then recover."""


class ShuffledBatches:
    """The `Curriculum` of one call of `fit`."""

    def __init__(self, learner: Learner, data: Batch, held_out: Batch | None, epochs: int) -> None:
        self.learner, self.data, self.held_out = learner, data, held_out
        settings = learner.network.settings.learn
        self.course = Course(settings, epochs, -(-len(data) // settings.batch))
        self.epoch = self._next_epoch()
        """The tallies of the epoch under way."""
        self.unscored: list[NDArray[Any]] = []
        """Predictions since the last check. Scoring them early would round the loss otherwise."""
        self._first_loss = 0.0
        self._span = 1
        """The most batches to give the engine at once. After the first, no result depends on it."""

    def learn_epoch(self, should_stop: Callable[[], bool]) -> None:
        engine, optimizer = self.learner.engine_for_learning(), self.learner.optimizer
        began, course, data = time.perf_counter(), self.course, self.data
        keys = sample_keys(self.learner.seed, self.epoch.number - 1, data.rows)
        order = np.argsort(keys)  # no two keys are equal, so every sort agrees
        shuffled, size = Batch(data.x, data.y, data.rows[order], keys[order]), course.settings.batch
        index, watch = course.done % course.batches, max(WATCH, WATCHED_SAMPLES // size)
        engine.take_traffic()
        while index < course.batches:
            whole = max(1, len(data) // size - index)  # a last, smaller batch is a span by itself
            count = min(self._span, whole, watch - index % watch)
            count = min(count, self._until_review())
            is_due = count == self._until_review()
            span, started = shuffled[index * size : (index + count) * size], time.perf_counter()
            self.unscored += engine.learn_span(
                span, optimizer, list(map(course.rate, range(count)))
            )
            self._span = 1 + int(count * PATIENCE / (time.perf_counter() - started + 1e-6))
            course.done, index = course.done + count, index + count
            if index % watch == 0 or index == course.batches or course.done == 1:
                engine.keep_stable(span[(count - 1) * size :], self._probe)
                self._score(shuffled[: index * size])
            if is_due:
                self._review()
            if should_stop():
                break
        traffic = self.epoch.traffic + engine.take_traffic()
        seconds = self.epoch.seconds + time.perf_counter() - began
        self.epoch = replace(self.epoch, traffic=traffic, seconds=seconds)

    def end_epoch(self) -> Epoch:
        learner = self.learner
        if self.course.done == self.course.total:
            self._review()
        validation = learner.score(self.held_out) if self.held_out else None
        learner.history.append(replace(self.epoch, validation=validation))
        self.epoch = self._next_epoch()
        return learner.history[-1]

    def _review(self) -> None:
        is_late = self.course.done > LATE * self.course.total >= FEWEST_EARLY
        self.learner.engine.review(self._probe, is_late=is_late)

    @cached_property
    def _probe(self) -> Batch:
        return probe_of(self.data, self.learner.network)

    def _until_review(self) -> int:
        """In batches. Each run counts afresh, as its data may be unlike the last one's."""
        done, unit = self.course.done, LOCAL_STEP if self.course.settings.kind == "local" else 1
        early = (due * unit - done for due in EARLY_REVIEWS if due * unit > done)
        return next(early, REVIEW * unit - done % (REVIEW * unit))

    def _next_epoch(self) -> Epoch:
        return Epoch(len(self.learner.history) + 1, Score(), Traffic.of(self.learner.network))

    def _score(self, learnt: Batch) -> None:
        """Tally the latest predictions. Stop if they are far worse than the first, and than 0."""
        assert learnt.y is not None
        network, outputs = self.learner.network, np.ascontiguousarray(np.concatenate(self.unscored))
        y = learnt.y[learnt.rows[-len(outputs) :]]
        recent = Score.of(network, outputs, y)
        self.epoch, self.unscored = replace(self.epoch, train=self.epoch.train + recent), []
        first = self._first_loss = self._first_loss or recent.loss
        slack = WORSE_AT_THE_END if self.course.done == self.course.total else WORSE
        if not (
            recent.loss <= slack * first < math.inf
            or recent.loss <= slack * Score.of(network, np.zeros_like(outputs), y).loss
        ):
            raise RunError(
                f"training diverged: the loss rose from {first:.3g} to {recent.loss:.3g}. "
                "Lower learn.lr"
            )
