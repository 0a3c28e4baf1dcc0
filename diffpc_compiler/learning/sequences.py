"""Taking a stream through clips: object after object, or task after task."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np

from diffpc_compiler.data.clips import Clip, Clips
from diffpc_compiler.data.conform import check_finite
from diffpc_compiler.data.labels import UNLABELLED
from diffpc_compiler.data.reading import reading
from diffpc_compiler.data.samples import Array
from diffpc_compiler.data.vocabulary import Vocabulary
from diffpc_compiler.errors import DataError
from diffpc_compiler.learning.course import Course
from diffpc_compiler.learning.learner import Learner
from diffpc_compiler.learning.loop import Checkpointer, train
from diffpc_compiler.learning.measuring import is_measurable
from diffpc_compiler.learning.stream import THRESHOLD, Frame, Stream
from diffpc_compiler.runtime import Batch, Frames
from diffpc_compiler.runtime.intake import Intake
from diffpc_compiler.runtime.scores import Score

PATIENCE = 10
"""A run stops after this many unusable frames in a row, as the network cannot suit the data."""
SAMPLE, MEASURED_VALUES = 256, 1 << 20
"""The frames that are scored together. As many set the scaling, or more if they are small."""


@dataclass
class FrameReader:
    """Reads frames for a model. It skips those that it cannot use, and tells of each once."""

    model: Learner
    tell: Callable[[str], None] = lambda problem: None
    skipped: list[str] = field(default_factory=list)
    _in_a_row: int = 0

    def frames(self, clip: Clip, *, are_scaled: bool = True) -> Iterator[Batch]:
        """Each frame, with its label if it has one."""
        intake = Intake(Vocabulary(), self.model.setup.preparation)  # clips are numbered already
        for index in range(len(clip)):
            try:
                with reading(clip.place(index)):
                    x, y = clip.frame(index)[None], clip.label(index)
                    frame = (intake.batch if are_scaled else intake.unscaled)(
                        x, y if y is None else y[None]
                    )
                    if not are_scaled:
                        check_finite(frame.x)
            except DataError as error:
                self._skip(clip.place(index), error)
            else:
                self._in_a_row = 0
                yield frame

    def _skip(self, place: str, error: DataError) -> None:
        self._in_a_row += 1
        if self._in_a_row == PATIENCE:
            raise DataError(f"{PATIENCE} frames in a row could not be used. {error}") from None
        if place not in self.skipped:
            self.skipped.append(place)
            self.tell(f"skipped {error}")


@dataclass
class Tally:
    """What some frames scored before they were learnt, and what they cost."""

    frames: int = 0
    score: Score = field(default_factory=Score)
    costs: Counter[str] = field(default_factory=Counter)
    seconds: float = 0.0
    longest: float = 0.0
    test: Score | None = None
    """The held-out frames' score afterwards."""

    def add(self, frame: Frame) -> None:
        self.frames, self.seconds = self.frames + 1, self.seconds + frame.seconds
        self.longest = max(self.longest, frame.seconds)
        self.costs["steps"] += frame.steps
        self.costs["learnt"] += frame.is_learnt
        self.costs["weight_updates"] += frame.updates
        for kind, count in zip(frame.spikes._fields, frame.spikes, strict=True):
            self.costs[f"{kind}_spikes"] += count


@dataclass
class ClipTrainer:
    """Trains a stream on clips. It is the `Curriculum` and `Checkpointer` of each task in turn."""

    model: Learner
    reader: FrameReader
    threshold: float = THRESHOLD
    shuffle: bool = True
    """Whether each epoch takes the clips in a new order. Frames always keep theirs."""
    on_epoch: Callable[[Tally], None] = lambda tally: None
    checkpoints: Checkpointer | None = None
    tolerance: float = 0
    tallies: list[Tally] = field(default_factory=list)
    """One for each epoch, of all tasks."""
    course: Course = field(init=False)
    _has_learnt: bool = False

    def learn(self, clips: Clips, epochs: int, *, is_last: bool = True) -> None:
        self._measure(clips.train)
        self._is_last = is_last
        self._clips, self._random = clips, np.random.default_rng(self.model.seed)
        settings = replace(self.model.network.settings.learn, warmup=0)
        self.course = Course(settings, epochs, len(clips.train))
        with Stream(self.model, self.threshold, self.tolerance) as self._stream:
            try:
                train(self, self.on_epoch, self if self.checkpoints else None)
            except DataError:  # it comes between frames, so the weights are sound
                self.save()
                raise

    def save(self) -> str:
        """A run that has learnt nothing leaves an earlier checkpoint as it is."""
        return (
            self.checkpoints.save() if self.checkpoints and self._has_learnt else "its first frame"
        )

    def finish(self) -> None:
        """Only the end of the last task gives a finished model."""
        if self.checkpoints and self._is_last:
            self.checkpoints.finish()
        else:
            self.save()

    def learn_epoch(self, should_stop: Callable[[], bool]) -> None:
        """The rate decays between epochs, not within one, which would favour the first clips."""
        self._stream.rate, self._tally, clips = self.course.rate(), Tally(), self._clips.train
        for number in self._random.permutation(len(clips)) if self.shuffle else range(len(clips)):
            self._stream.reset()
            for frame in self.reader.frames(clips[number]):
                if should_stop():
                    return
                self._learn_frame(frame)
            self.course.done += 1

    def end_epoch(self) -> Tally:
        if not self._tally.frames:
            raise DataError("none of the training frames could be used")
        self._tally.test = self.score(self._clips.test)
        self.tallies.append(self._tally)
        return self._tally

    def learn_tasks(self, tasks: Sequence[Clips], epochs: int) -> list[list[float | None]]:
        """One task after another. Row k is the accuracy on every task after learning task k."""
        self._measure([clip for task in tasks for clip in task.train])
        rows = []
        for task in tasks:
            self.learn(task, epochs, is_last=task is tasks[-1])
            scores = [self.score(each.test) for each in tasks]
            rows.append([score.accuracy if score else None for score in scores])
        return rows

    def score(self, clips: Sequence[Clip]) -> Score | None:
        """The model's own score on the labelled frames, so no carried relaxation can help it."""
        total = sum((score for clip in clips for score in self._scores(clip)), Score())
        return total if total.samples else None

    def _scores(self, clip: Clip) -> Iterator[Score]:
        """Frames that no delay joins are scored many at a time."""
        model = self.model
        if model.network.delays:
            now = Frames.first(model.network)
            for frame in self.reader.frames(clip):
                outputs = model.engine.outputs(replace(frame, frames=now))
                now.ages[0] += 1
                if frame.y is not None:
                    yield model.setup.preparation.score(outputs, frame.y)
            return
        for start in range(0, len(clip), SAMPLE):
            frames = self.reader.frames(clip[start : start + SAMPLE])
            if labelled := [frame for frame in frames if frame.y is not None]:
                yield model.score(Batch.joined(labelled))

    def _learn_frame(self, frame: Batch) -> None:
        outputs, tally = self._stream.learn(frame), self._tally
        assert self._stream.last
        tally.add(self._stream.last)
        if frame.y is not None:
            self._has_learnt = True
            tally.score += self.model.setup.preparation.score(outputs, frame.y)

    def _measure(self, clips: Sequence[Clip]) -> None:
        model = self.model
        if not is_measurable(model.network, model.setup.preparation):
            return
        count = max(SAMPLE, MEASURED_VALUES // model.network.input_size)
        stride = -(-sum(map(len, clips)) // count)
        chosen = [clip[::stride] for clip in clips[:: -(-len(clips) // count)]]
        frames = list[Batch]()
        for clip in chosen:
            with suppress(DataError):  # learning will meet it, and tell of it
                frames += FrameReader(model).frames(clip, are_scaled=False)
        if frames := [frame for frame in frames if frame.y is not None] or frames:
            model.adopt(model.measuring(model.intake, Batch.joined(frames)))


def split_tasks(clips: Clips, count: int) -> list[Clips]:
    """The classes in order, dealt into `count` tasks whose sizes differ by one at most."""
    if any(clip.y.ndim > 1 for clip in clips.train):
        raise DataError("tasks are groups of classes; give class numbers, not targets")
    classes = np.setdiff1d(np.concatenate([clip.y for clip in clips.train]), [UNLABELLED])
    if count > len(classes):
        raise DataError(f"{len(classes)} classes cannot make {count} tasks; ask for fewer")
    if not clips.test:
        raise DataError("tasks are scored on held-out frames, and there are none; hold some out")

    def of(task: Array, part: Sequence[Clip]) -> list[Clip]:
        chosen = (clip for clip in part if np.isin(clip.y, task).any())
        return [clip[np.isin(clip.y, [*task, UNLABELLED])] for clip in chosen]

    return [
        Clips(of(task, clips.train), of(task, clips.test), clips.vocabulary)
        for task in np.array_split(classes, count)
    ]


def forgetting(rows: Sequence[Sequence[float | None]]) -> float | None:
    """How far each task but the last ends below its best accuracy since it was learnt."""
    matrix = np.array(rows, float)
    drops = [matrix[k:-1, k].max() - matrix[-1, k] for k in range(len(rows) - 1)]
    known = [float(drop) for drop in drops if not np.isnan(drop)]
    return sum(known) / len(known) if known else None


def per_frame(tallies: Sequence[Tally]) -> dict[str, float]:
    """The mean of each cost over all the frames."""
    frames = sum(tally.frames for tally in tallies)
    means = {name: sum(t.costs[name] for t in tallies) / frames for name in tallies[0].costs}
    return means | {"seconds": sum(tally.seconds for tally in tallies) / frames}
