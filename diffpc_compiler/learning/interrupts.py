"""Holding Ctrl-C back until the run is at a place where it can be saved."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def deferred_interrupt(*, enabled: bool) -> Iterator[Callable[[], bool]]:
    """Gives a function that says whether Ctrl-C was pressed. A second press stops at once.

    A program that ignores Ctrl-C, or has its own handler, keeps what it has.
    """
    pressed = threading.Event()

    def note(*_: object) -> None:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        pressed.set()

    is_ours = signal.getsignal(signal.SIGINT) is signal.default_int_handler
    if not (enabled and is_ours and threading.current_thread() is threading.main_thread()):
        yield pressed.is_set
        return
    signal.signal(signal.SIGINT, note)
    try:
        yield pressed.is_set
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
    if pressed.is_set():  # too late to stop the run, but whatever called it should stop
        raise KeyboardInterrupt
