"""The training loop: one epoch, batch by batch."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from diffpc_compiler.engines.engine import Engine
from diffpc_compiler.errors import RunError
from diffpc_compiler.results import Epoch, Score
from diffpc_compiler.settings import Learn
from diffpc_compiler.standalone.noise import sample_keys
from diffpc_compiler.training.batches import Batch
from diffpc_compiler.training.optimizer import Optimizer

WATCH, WATCHED_SAMPLES = 32, 2048
"""The loop checks for divergence and scores its predictions after this many batches or samples,
whichever is later. It does so too after the first batch of a run, and the last of an epoch."""
REVIEW = 1024
EARLY_REVIEWS = (4, 16, 64, 256)
"""Formats are reviewed after these steps, and then after every `REVIEW`."""
PATIENCE = 0.2
"""A span of batches cannot be interrupted, so it is kept to about this many seconds."""
WORSE, WORSE_AT_THE_END = 1000, 20
"""How many times its first value the loss may be. Early steps overshoot, and then recover."""


@dataclass
class Course:
    """One call of `fit`, and how far it has come."""

    epochs: int
    batches: int
    """The number of batches in an epoch."""
    epoch: Epoch
    """The tallies of the epoch under way."""
    done: int = 0
    """The number of batches learnt."""
    unscored: list[NDArray[Any]] = field(default_factory=list)
    """The predictions since the last look. Scoring them early would round the loss differently."""
    first_loss: float = 0.0
    span: int = 1
    """The most batches to give the engine at once. After the first, no result depends on it."""

    @property
    def total(self) -> int:
        return self.epochs * self.batches

    def rate(self, settings: Learn, ahead: int = 0) -> float:
        """The learning rate of the next batch, or of one this far after it."""
        done, total = self.done + ahead, self.total
        return min(1, (done + 1) / (settings.warmup * total + 1)) * decayed_rate(
            settings, done / total
        )


def decayed_rate(settings: Learn, progress: float) -> float:
    """The learning rate when this fraction of a run is done."""
    if settings.decay == "cosine":
        return settings.lr * ((1 + math.cos(math.pi * progress)) / 2)
    return settings.lr * (1 - progress if settings.decay == "linear" else 1.0)


def train_epoch(
    engine: Engine,
    optimizer: Optimizer,
    data: Batch,
    course: Course,
    *,
    seed: int,
    should_stop: Callable[[], bool],
) -> None:
    """Learn what remains of `course.epoch`, or until `should_stop` says so after a span."""
    assert data.y is not None
    began, settings, epoch = time.perf_counter(), optimizer.settings, course.epoch
    keys = sample_keys(seed, epoch.number - 1, data.rows)
    order = np.argsort(keys)  # no two keys are equal, so every sort agrees
    shuffled, size = Batch(data.x, data.y, data.rows[order], keys[order]), settings.batch
    score, unscored, index = epoch.train, course.unscored, course.done % course.batches
    watch = max(WATCH, WATCHED_SAMPLES // size)
    engine.take_traffic()
    while index < course.batches:
        whole = max(1, len(data) // size - index)  # a last, smaller batch is a span by itself
        count = min(course.span, whole, watch - index % watch)
        if settings.kind != "local":
            count = min(count, _until_review(optimizer.steps))
        span, started = shuffled[index * size : (index + count) * size], time.perf_counter()
        unscored += engine.learn_span(
            span, optimizer, [course.rate(settings, k) for k in range(count)]
        )
        course.span = 1 + int(count * PATIENCE / (time.perf_counter() - started + 1e-6))
        course.done, index = course.done + count, index + count
        if index % watch == 0 or index == course.batches or course.done == 1:
            engine.check_convergence(span[(count - 1) * size :])
            outputs = np.ascontiguousarray(np.concatenate(unscored))
            targets = data.y[shuffled.rows[: index * size][-len(outputs) :]]
            score += (recent := Score.of(outputs, targets))
            unscored.clear()
            _check_loss(course, recent, targets)
        if optimizer.steps and _until_review(optimizer.steps - 1) == 1:  # local learning takes none
            engine.review()
        if should_stop():
            break
    traffic = epoch.traffic + engine.take_traffic()
    seconds = epoch.seconds + time.perf_counter() - began
    course.epoch = replace(epoch, train=score, traffic=traffic, seconds=seconds)


def _until_review(steps: int) -> int:
    return next((due - steps for due in EARLY_REVIEWS if due > steps), REVIEW - steps % REVIEW)


def _check_loss(course: Course, recent: Score, targets: NDArray[Any]) -> None:
    """Stop if the loss is far above both its first value and that of predicting nothing."""
    course.first_loss = course.first_loss or recent.loss
    slack = WORSE_AT_THE_END if course.done == course.total else WORSE
    silent = np.square(targets, dtype=np.float64).sum() / len(targets) if targets.ndim > 1 else 1.0
    if not recent.loss <= slack * max(course.first_loss, silent / 2) < math.inf:
        raise RunError(
            f"training diverged: the loss rose from {course.first_loss:.3g} to {recent.loss:.3g}. "
            "Lower learn.lr"
        )
