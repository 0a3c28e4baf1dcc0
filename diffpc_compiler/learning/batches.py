"""Learning from shuffled batches, as `fit` does."""

import math
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from diffpc_compiler.backend import Engine
from diffpc_compiler.backend.results import Traffic
from diffpc_compiler.errors import RunError
from diffpc_compiler.learning.course import Course
from diffpc_compiler.learning.history import Epoch
from diffpc_compiler.learning.lanes import in_context, in_lanes, lane_count
from diffpc_compiler.learning.learner import Learner
from diffpc_compiler.learning.probes import probe_of
from diffpc_compiler.learning.upkeep import keep_up, until_upkeep
from diffpc_compiler.network.settings import Augment
from diffpc_compiler.runtime import Batch, Frames, Past, sample_keys
from diffpc_compiler.runtime.scores import Score

WATCH, WATCHED_SAMPLES = 32, 2048
"""The loop checks for divergence and scores its predictions after this many batches or samples,
whichever is later. It does so too after the first batch of a run, and the last of an epoch."""
REVIEW = 1024
EARLY_REVIEWS = (4, 16, 64, 256)
"""Formats are reviewed after these steps, and then after every `REVIEW`."""
MASKINGS, LEAST_GAP = 32, 4
"""Masks choose again at each review, so a run has this many more, at least so many steps apart."""
LATE, FEWEST_EARLY = 0.75, 48
"""A review is late past this share of a run, unless that is fewer steps than this."""
LOCAL_STEP = 16
"""Under `learn local`, this many samples count as a step."""
PATIENCE = 0.2
"""A span of batches cannot be interrupted, so it is kept to about this many seconds."""
WORSE, WORSE_AT_THE_END = 1000, 20
"""How many times its first value the loss may be. Early steps overshoot, and then recover."""


class ShuffledBatches:
    """The `Curriculum` of one call of `fit` or `partial_fit`."""

    def __init__(
        self, learner: Learner, data: Batch, held_out: Batch | None, course: Course
    ) -> None:
        self.learner, self.data, self.held_out, self.course = learner, data, held_out, course
        self.epoch = self._next_epoch()
        """The tallies of the epoch under way."""
        self.unscored: list[NDArray[Any]] = []
        """Predictions since the last check. Scoring them early would round the loss otherwise."""
        self.past: Past | None = None
        """What the lanes' delays hold, in the epoch under way."""
        self._probed: Batch | None = None
        self._first_loss = 0.0
        self._span = 1
        """The most batches to give the engine at once. After the first, no result depends on it."""

    def learn_epoch(self, should_stop: Callable[[], bool]) -> None:
        engine, began = self.learner.engine_for_learning(), time.perf_counter()
        if engine.has_masks and self.course.done == 0 and self.course.has_end:
            engine.remask(0)
        engine.take_traffic()
        self._learn(engine, should_stop)
        traffic = self.epoch.traffic + engine.take_traffic()
        seconds = self.epoch.seconds + time.perf_counter() - began
        self.epoch = replace(self.epoch, traffic=traffic, seconds=seconds)

    def count_unscored(self, done: int, epoch: Epoch) -> int:
        """How many predictions wait to be scored, if it stops with these tallies after `done`."""
        return done % self.course.batches * self.course.settings.batch - epoch.train.samples

    def _learn(self, engine: Engine, should_stop: Callable[[], bool]) -> None:
        optimizer, course, data = self.learner.optimizer, self.course, self.data
        assert data.y is not None
        shuffled, size = self._shuffled(engine), course.settings.batch
        index, watch = course.done % course.batches, max(WATCH, WATCHED_SAMPLES // size)
        while index < course.batches:
            whole = max(1, len(data) // size - index)  # a last, smaller batch is a span by itself
            count = min(self._span, whole, watch - index % watch)
            count = min(count, self._until_review())
            steps, begun = divmod(course.elapsed, self._step)
            if gap := until_upkeep(engine, steps):
                count = min(count, gap * self._step - begun)
            is_due = count == self._until_review()
            span, started = shuffled[index * size : (index + count) * size], time.perf_counter()
            self.unscored += engine.learn_span(
                span, optimizer, list(map(course.rate, range(count)))
            )
            self._span = 1 + int(count * PATIENCE / (time.perf_counter() - started + 1e-6))
            course.done, index = course.done + count, index + count
            if index % watch == 0 or index == course.batches or course.elapsed == 1:
                engine.keep_stable(span[(count - 1) * size :], self._probe)
                self._score(data.y[shuffled.rows[self.epoch.train.samples : index * size]])
            if course.elapsed % self._step == 0:
                keep_up(engine, course.elapsed // self._step)
            if is_due:
                self._review()
            if should_stop():
                break

    def _shuffled(self, engine: Engine) -> Batch:
        """All the data, in this epoch's order."""
        data, network = self.data, engine.network
        keys = sample_keys(self.learner.seed, self.epoch.number - 1, data.rows)
        if not network.delays:
            return replace(data, keys=keys)[np.argsort(keys)]  # no two are equal, so sorts agree
        assert data.ages is not None
        order = in_lanes(data, keys, count := lane_count(network, data))
        if network.settings.augment != Augment():  # which must move a sequence's frames alike
            keys = keys[np.arange(len(data)) - data.ages]
        if self.past is None or self.course.done % self.course.batches == 0:
            started = in_context(engine, data, order[:count]).frames
            assert started
            self.past = started.past
        frames = Frames(self.past, np.arange(len(order)) % count, data.ages[order])
        return replace(data[order], keys=keys[order], frames=frames)

    def end_epoch(self) -> Epoch:
        learner = self.learner
        if self._has_ended:
            self._review()
        validation = learner.score(self.held_out) if self.held_out else None
        learner.history.append(replace(self.epoch, validation=validation))
        self.epoch = self._next_epoch()
        return learner.history[-1]

    def _review(self) -> None:
        course = self.course
        is_late = course.has_end and course.done > LATE * course.total >= FEWEST_EARLY
        self.learner.engine.remask(course.done / course.total if course.has_end else 1)
        self.learner.engine.review(self._probe(), is_late=is_late)

    @property
    def _has_ended(self) -> bool:
        return self.course.has_end and self.course.done == self.course.total

    def _probe(self) -> Batch:
        """What delays hold depends on the weights, so a probe with any is made anew each time."""
        if self._probed is None or self._probed.frames:
            self._probed = probe_of(self.data, self.learner.engine)
        return self._probed

    @property
    def _step(self) -> int:
        """The batches that count as one step."""
        return LOCAL_STEP if self.course.settings.kind == "local" else 1

    def _until_review(self) -> int:
        """In batches. Each run counts afresh, as its data may be unlike the last one's."""
        done, unit = self.course.elapsed, self._step
        early = (due * unit - done for due in EARLY_REVIEWS if due * unit > done)
        every = REVIEW * unit
        if self.learner.engine.has_masks and self.course.has_end:
            every = min(every, max(LEAST_GAP, self.course.total // MASKINGS))
        return min(next(early, every), every - done % every)

    def _next_epoch(self) -> Epoch:
        return Epoch(len(self.learner.history) + 1, Score(), Traffic.of(self.learner.network))

    def _score(self, y: NDArray[Any]) -> None:
        """Tally the latest predictions. Stop if they are far worse than the first, and than 0."""
        score = self.learner.setup.preparation.score
        outputs = np.ascontiguousarray(np.concatenate(self.unscored))
        recent = score(outputs, y)
        self.epoch, self.unscored = replace(self.epoch, train=self.epoch.train + recent), []
        first = self._first_loss = self._first_loss or recent.loss
        slack = WORSE_AT_THE_END if self._has_ended else WORSE
        if not (
            recent.loss <= slack * first < math.inf
            or recent.loss <= slack * score(np.zeros_like(outputs), y).loss
        ):
            raise RunError(
                f"training diverged: the loss rose from {first:.3g} to {recent.loss:.3g}. "
                "Lower learn.lr"
            )
