"""A progress bar and a line for each epoch, on standard error."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from diffpc_compiler.learning.course import Course


def say(line: object, shown: bool | None) -> None:
    """`shown` of None means only on a terminal."""
    if shown or (shown is None and sys.stderr.isatty()):
        print(line, file=sys.stderr, flush=True)


@contextmanager
def progress_bar(course: Course, shown: bool | None) -> Iterator[None]:
    """The bar reads `course` when it redraws, so a batch pays nothing. It needs a terminal."""
    if shown is False or not sys.stderr.isatty():
        yield
        return
    from rich.console import Console, RenderableType
    from rich.live import Live
    from rich.progress import Progress

    bar = Progress()
    task = bar.add_task("training", total=course.total, completed=course.done)

    def draw() -> RenderableType:
        bar.update(task, completed=course.done)
        return bar.get_renderable()

    with Live(
        console=Console(stderr=True), get_renderable=draw, transient=True, redirect_stdout=False
    ):
        yield
