"""A pool of worker processes on this machine."""

from __future__ import annotations

import multiprocessing
import os
import pickle
import signal
import threading
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import TYPE_CHECKING

from loky import BrokenProcessPool, ProcessPoolExecutor
from loky.backend.reduction import dumps

if TYPE_CHECKING:  # a worker imports this module before it can ignore Ctrl-C, so it stays light
    from diffpc_compiler.tuning.runner import TrialRunner
    from diffpc_compiler.tuning.trials import Trial

_runner: TrialRunner
"""A worker's own copy. It holds the data, so it is sent once and not with each trial."""


class ProcessPool:
    """Workers that start when there is a trial for them, and share this process's cores.

    Each has an executor to itself, because a death fails every task of an executor.
    """

    def __init__(self, runner: TrialRunner, count: int) -> None:
        from numba import config

        self._runner, self._count = runner, count
        self._env = {"NUMBA_NUM_THREADS": str(max(1, config.NUMBA_NUM_THREADS // count))}
        self._idle: list[ProcessPoolExecutor] = []
        self._running: dict[Future[Trial], tuple[ProcessPoolExecutor, Trial]] = {}
        self._child_end, self._parent_end = multiprocessing.Pipe(duplex=False)

    def try_submit(self, trial: Trial) -> bool:
        if len(self._running) == self._count:
            return False
        worker = self._idle.pop() if self._idle else self._new_worker()
        try:
            self._running[worker.submit(_run, trial)] = worker, trial
        except BrokenProcessPool:  # it died while idle, which is no fault of this trial
            return self.try_submit(trial)
        return True

    def collect(self) -> list[Trial]:
        return [self._end(f) for f in wait(self._running, return_when=FIRST_COMPLETED).done]

    def close(self) -> None:
        for worker in (*self._idle, *(worker for worker, _ in self._running.values())):
            worker.shutdown(kill_workers=True)
        self._child_end.close()
        self._parent_end.close()

    def _new_worker(self) -> ProcessPoolExecutor:
        setup = self._child_end, bytearray(dumps(self._runner))
        return ProcessPoolExecutor(1, env=self._env, initializer=_set_up_worker, initargs=setup)

    def _end(self, future: Future[Trial]) -> Trial:
        worker, trial = self._running[future]
        with suppress(BrokenProcessPool):
            trial = future.result()
            self._idle.append(worker)
        del self._running[future]
        return trial


def _set_up_worker(parent: Connection, runner: bytearray) -> None:
    """The runner comes pickled, so that its slow imports wait until Ctrl-C is ignored."""
    global _runner
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the parent too, which stops us
    threading.Thread(target=_exit_with_parent, args=(parent,), daemon=True).start()
    _runner = pickle.loads(runner)
    runner.clear()  # loky keeps the arguments, which would be a second copy of the data


def _run(trial: Trial) -> Trial:
    return _runner.run(trial)


def _exit_with_parent(parent: Connection) -> None:
    """Exit when the pipe closes. Loky would leave the workers of a killed parent running."""
    with suppress(EOFError, OSError):
        parent.recv_bytes()
    os._exit(0)
