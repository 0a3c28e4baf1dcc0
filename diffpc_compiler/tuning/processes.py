"""Worker processes on this machine.

The standard library's pools fail every task when one worker dies, and do not say whose it was.
"""

from __future__ import annotations

import multiprocessing
import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import TYPE_CHECKING

from diffpc_compiler.errors import TuneError

if TYPE_CHECKING:  # a worker imports this module before it can ignore Ctrl-C, so it stays light
    from diffpc_compiler.tuning.bench import Bench
    from diffpc_compiler.tuning.trials import Trial

_THREADS = "NUMBA_NUM_THREADS"


@dataclass
class _Worker:
    process: BaseProcess
    pipe: Connection
    is_ready: bool = False
    """Whether it has started up, and been sent the bench."""
    trial: Trial | None = None


class Processes:
    """Workers start when there is a trial for them, and share the threads of one process."""

    def __init__(self, bench: Bench, count: int) -> None:
        from numba import config

        self._bench, self._count = bench, count
        self._threads = max(1, config.NUMBA_NUM_THREADS // count)
        self._workers: list[_Worker] = []

    def offer(self, trial: Trial) -> bool:
        if idle := next((worker for worker in self._workers if not worker.trial), None):
            idle.trial = trial
            _send(idle, trial)
        elif len(self._workers) < self._count:
            self._start(trial)
        else:
            return False
        return True

    def collect(self) -> list[Trial]:
        ended = []
        busy = [(worker, worker.trial) for worker in self._workers if worker.trial]
        ready = wait([worker.pipe for worker, _ in busy])
        for worker, trial in (pair for pair in busy if pair[0].pipe in ready):
            try:
                message = worker.pipe.recv()
            except (EOFError, OSError):
                self._stop(worker)
                if not worker.is_ready and worker.process.exitcode == 1:
                    raise TuneError(
                        "a worker process could not start. A script must call tune under "
                        '`if __name__ == "__main__":`, as each worker imports it'
                    ) from None
                ended.append(trial)
                continue
            if worker.is_ready:
                worker.trial = None
                ended.append(message)
            else:
                worker.is_ready = True
                _send(worker, self._bench, trial)
        return ended

    def close(self) -> None:
        for worker in list(self._workers):
            self._stop(worker)

    def _start(self, trial: Trial) -> None:
        context = multiprocessing.get_context("spawn")  # a fork would copy locks that threads hold
        ours, theirs = context.Pipe()
        process = context.Process(target=_serve, args=(theirs,))
        with theirs, _thread_count(self._threads):
            process.start()
        self._workers.append(_Worker(process, ours, trial=trial))

    def _stop(self, worker: _Worker) -> None:
        self._workers.remove(worker)
        if not worker.trial or not worker.is_ready:  # let one that is leaving give its status
            worker.pipe.close()
            worker.process.join(timeout=1)
        worker.process.kill()
        worker.process.join()
        worker.pipe.close()


def _send(worker: _Worker, *messages: object) -> None:
    with suppress(OSError):  # it has died, as `collect` will find
        for message in messages:
            worker.pipe.send(message)


@contextmanager
def _thread_count(threads: int) -> Iterator[None]:
    """Numba reads it on import, which may come before any of our code runs in the worker."""
    before = os.environ.get(_THREADS)
    os.environ[_THREADS] = str(threads)
    try:
        yield
    finally:
        del os.environ[_THREADS]
        os.environ.update({} if before is None else {_THREADS: before})


def _serve(pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the parent too, which stops us
    threading.Thread(target=_die_with_parent, daemon=True).start()
    with suppress(EOFError, OSError):
        pipe.send("ready")
        bench: Bench = pipe.recv()
        while True:
            pipe.send(bench.run(pipe.recv()))


def _die_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os._exit(0)
