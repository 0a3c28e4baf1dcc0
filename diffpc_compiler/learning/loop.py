"""The training loop, for batches and for streams: epochs, checkpoints, progress and Ctrl-C."""

from collections.abc import Callable
from typing import Protocol, TypeVar

from diffpc_compiler.learning.course import Course
from diffpc_compiler.learning.interrupts import deferred_interrupt
from diffpc_compiler.learning.progress import progress_bar, say

Report = TypeVar("Report", covariant=True)


class Curriculum(Protocol[Report]):
    """What a run learns from, and in what order."""

    course: Course

    def learn_epoch(self, should_stop: Callable[[], bool]) -> None:
        """Learn what remains of the epoch, or until told to stop, and advance the course."""

    def end_epoch(self) -> Report:
        """Score and record the epoch that has just been learnt."""


class Checkpointer(Protocol):
    def save(self) -> str:
        """Save the run as it stands, and say where that is."""

    def finish(self) -> None: ...


def train(
    curriculum: Curriculum[Report],
    on_epoch: Callable[[Report], None],
    checkpoints: Checkpointer | None = None,
    progress: bool | None = None,
) -> None:
    """Ctrl-C waits until a checkpoint can be saved, if there are any."""
    course = curriculum.course
    if checkpoints and course.total == 0:
        checkpoints.finish()
    with (
        progress_bar(course, progress),
        deferred_interrupt(enabled=bool(checkpoints)) as interrupted,
    ):
        while course.done < course.total:
            epoch = course.done // course.batches
            curriculum.learn_epoch(interrupted)
            reports = [curriculum.end_epoch()] if course.done // course.batches > epoch else []
            place = None
            if checkpoints and course.done == course.total:
                checkpoints.finish()
            elif checkpoints:
                place = checkpoints.save()
            for report in reports:  # only now, so that an epoch that has been shown is never lost
                on_epoch(report)
            if place and interrupted():
                say(f"stopped in {place}", progress)
                raise KeyboardInterrupt
