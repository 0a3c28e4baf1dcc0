"""`Stream`: a model that learns from one frame at a time."""

from __future__ import annotations

import math
import time
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from numbers import Real
from operator import add
from typing import Any

import numpy as np
from numpy.typing import NDArray

from diffpc_compiler.data.conform import as_float, as_numbers
from diffpc_compiler.data.named import bare
from diffpc_compiler.equivalence.float_target import FloatTarget
from diffpc_compiler.errors import DataError
from diffpc_compiler.frontend.trainability import check_trainable
from diffpc_compiler.learning.learner import Learner
from diffpc_compiler.learning.measuring import by_range
from diffpc_compiler.learning.stream_engines import Sent, StreamEngine, stream_engine
from diffpc_compiler.learning.upkeep import keep_up
from diffpc_compiler.runtime import Batch, Frames, sample_keys
from diffpc_compiler.runtime.intake import Intake
from diffpc_compiler.runtime.scores import answers

THRESHOLD = 1e-5
FAINT, LARGE_TARGET = 1 / 60, 100
"""A first frame needs scaling if it uses this share of its range, or has a target beyond this."""


@dataclass(frozen=True)
class Frame:
    """What one frame cost."""

    steps: int
    """Cycles of relaxation."""
    spikes: Sent
    updates: int
    """Weights and biases that changed."""
    seconds: float
    is_learnt: bool
    """Whether it had a label, and an error beyond the stream's tolerance."""


class Stream:
    """Made by `Model.stream`. It learns into the model, and keeps what later frames need."""

    def __init__(self, model: Learner, threshold: float = THRESHOLD, tolerance: float = 0) -> None:
        network, settings = model.network, model.network.settings
        if settings.prepare.standardize and not model.setup.preparation.input.is_measured:
            warnings.warn(
                "frames are not standardised until you call model.prepare(some_frames)",
                stacklevel=3,
            )
        model.check_target(is_learning=True)
        self._model, self._network = model, network
        self._threshold = _amount("the threshold of an update", threshold)
        self._tolerance = _amount("the tolerance of an error", tolerance)
        self.rate = settings.learn.lr
        """The learning rate. It does not decay, but may be set: under `learn local`, only lower."""
        self.last: Frame | None = None
        is_backprop = isinstance(model.target, FloatTarget) and model.target.rule == "backprop"
        self._relaxes = not is_backprop
        self._carries = self._relaxes and settings.infer.carry != "none"
        if self._relaxes and network.can_learn:
            check_trainable(network)
        self._engine: StreamEngine | None = None
        self._steps = 0
        """The frames that the engine has learnt."""
        self._revision, self._is_fresh = model.revision, True
        self._frames = Frames.first(network)
        self._start()

    def __enter__(self) -> Stream:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def step(self, frame: object, label: object = None) -> Any:
        """Predict the outputs for one frame. Then, if it has a label or target, learn from it."""
        model = self._model
        x, y = bare(_as_row(frame, "frame's values"), _as_row(label, "labels"), self._network)
        has_room = 0 < len(model.classes or ()) < self._network.output.classes
        may_name = isinstance(y, list) or (has_room and y is not None)
        intake = model.naming(model.vocabulary, y) if may_name else model.intake
        batch = intake.batch(x, y)
        model.vocabulary = intake.vocabulary
        answer = intake.answers(self.learn(batch))
        return {k: own[0] for k, own in answer.items()} if isinstance(answer, dict) else answer[0]

    def learn(self, batch: Batch) -> NDArray[np.float64]:
        """`step` in the engine's units, for one sample from the model's intake."""
        began, y = time.perf_counter(), batch.y
        rate, updates = self._checked_rate(), 0
        if y is not None and not self._model.has_streamed:
            self._settle(batch)
        engine = self._start()
        batch = replace(batch, frames=self._frames) if self._network.delays else batch
        # Predicting alone would drop a carried state, so a stream that carries always relaxes.
        is_relaxed = y is not None and (self._carries or not self._tolerance)
        try:
            engine.iterate(batch if is_relaxed else replace(batch, y=None))
            outputs, spikes = engine.fitted(), engine.take_sent()
            is_learnt = y is not None and not self._tolerates(outputs, batch)
            if is_learnt and not is_relaxed:
                engine.iterate(batch)
                spikes, is_relaxed = Sent(*map(add, spikes, engine.take_sent())), True
            # A carried state has an energy of its own.
            if is_relaxed and self._is_fresh and engine.keep_stable(batch):
                engine.iterate(batch)
            if is_learnt:
                self._revision = self._model.revision = self._revision + 1
                updates = engine.learn_frame(batch, self._key(), rate)
                self._steps += 1
                if keep_up(engine, self._steps):
                    engine.forget()
        except BaseException:
            self.close()  # the frame is half done, so the next starts afresh from the weights
            raise
        self._frames.ages[0] += 1
        self._is_fresh = not (is_relaxed and self._carries)
        steps = engine.network.relaxation.cycles if self._relaxes and is_relaxed else 0
        self.last = Frame(steps, spikes, updates, time.perf_counter() - began, is_learnt)
        return outputs

    def reset(self) -> None:
        """Begin a new sequence: forget the last frame, and keep what was learnt."""
        if self._engine:
            self._engine.forget()
        self._is_fresh, self._frames.ages[0] = True, 0

    def close(self) -> None:
        """Free its memory and stop any processes. Another `step` begins a new sequence."""
        engine, self._engine = self._engine, None
        if engine:
            engine.close()

    def _checked_rate(self) -> float:
        rate, learn = _amount("the rate", self.rate), self._network.settings.learn
        if learn.kind == "local" and rate > learn.lr:
            raise DataError(
                f"a synapse of `learn local` takes a share of learn.lr, which is {learn.lr:g}, so "
                f"the rate cannot be {rate:g}; raise learn.lr"
            )
        return rate

    def _key(self) -> int:
        """The seed of this frame's rounding noise. A model's later streams do not repeat it."""
        model = self._model
        if self._network.settings.learn.kind != "local":
            return 0
        return int(sample_keys(model.seed, len(model.history), np.array([model.revision]))[0])

    def _tolerates(self, outputs: NDArray[np.float64], batch: Batch) -> bool:
        """Whether ‖target − answer‖ < tolerance. It needs only the prediction, so targets agree."""
        if not self._tolerance:
            return False
        errors = batch.targets(self._network.output_size) - answers(self._network, outputs)
        return math.hypot(*errors[0].tolist()) < self._tolerance

    def _settle(self, first: Batch) -> None:
        """Fix any open scaling by the declared range, unless this frame shows that it cannot do."""
        model, preparation = self._model, self._model.setup.preparation
        assert first.y is not None
        reach = max(map(abs, self._network.input_range))
        are_faint = 0 < np.abs(as_float(first.x)).max(initial=0) <= FAINT * reach
        are_large = not first.has_classes and np.abs(first.y).max() > LARGE_TARGET
        ends = (preparation.input, are_faint), (preparation.output, are_large)
        if any(end.is_unknown and is_odd for end, is_odd in ends):
            raise DataError(
                "these frames need scaling, and a stream cannot see them ahead; first call "
                "model.prepare(frames, labels) with some that are typical"
            )
        model.adopt(Intake(model.vocabulary, by_range(self._network, preparation)))
        model.has_streamed = True

    def _start(self) -> StreamEngine:
        """The engine, which is new if anything else has changed the weights."""
        model = self._model
        if self._engine and self._revision == model.revision:
            return self._engine
        self.close()
        model.engine.flush()
        setup = replace(model.setup, formats=model.formats)
        self._engine, self._steps = stream_engine(model.target, setup, self._threshold), 0
        self._revision, self._is_fresh, self._frames.ages[0] = model.revision, True, 0
        return self._engine


def _as_row(values: Any, what: str) -> Any:
    """One sample's values, as a batch. Those of several layers come by name."""
    if values is None or isinstance(values, str):
        return values if values is None else [values]
    if isinstance(values, Mapping):
        return {name: _as_row(own, what) for name, own in values.items()}
    if hasattr(values, "to_frame"):  # a Series has names
        return values.to_frame().T
    return as_numbers(values, what)[None]


def _amount(what: str, value: object) -> float:
    if not isinstance(value, Real) or not 0 <= float(value) < math.inf:
        raise DataError(f"{what} must be a number, 0 or more, not {value!r}")
    return float(value)
