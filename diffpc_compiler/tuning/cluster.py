"""A pool of a Dask cluster's workers, which need share no files with this machine."""

from __future__ import annotations

import logging
import pkgutil
import tempfile
import time
import warnings
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from functools import partial
from importlib.metadata import version
from pathlib import Path

import distributed
from distributed.comm.addressing import get_address_host_port

from diffpc_compiler.errors import TuneError
from diffpc_compiler.support.caching import cached_property
from diffpc_compiler.tuning.pools import Say
from diffpc_compiler.tuning.runner import TrialRunner
from diffpc_compiler.tuning.trials import Trial

VERSION = f"diffpc-compiler {version('diffpc-compiler')}"
_INSTALL = f"Install {VERSION}, with its cluster extra, on the scheduler and on every worker"
_LOG = logging.getLogger("distributed.client")
"""Dask's logger. It is muted, as it prints tracebacks for a lost scheduler, which we report."""
POLL = 0.2
"""The seconds between checks of which workers there are."""


class DaskPool:
    """A pool that pins each trial to one worker, and hands it back if that worker dies.

    Left to itself, Dask queues several tasks on a worker and blames them all for its death.
    """

    def __init__(self, runner: TrialRunner, address: str, timeout: float, say: Say) -> None:
        self._address, self._timeout, self._say = address, timeout, say
        self._running: dict[str, tuple[Trial, distributed.Future[Trial]]] = {}
        self._no_workers_since: float | None = None
        say(f"connecting to {address}")
        try:
            get_address_host_port(address)  # a client that is given nonsense fails untidily
            self._client = distributed.Client(address, timeout=timeout, set_as_default=False)
        except (OSError, ValueError, TypeError, RuntimeError) as error:
            raise TuneError(
                f"cannot reach a Dask scheduler at {address} ({error}). "
                "Give the address that `dask scheduler` prints, such as tcp://HOST:8786"
            ) from None
        self._runner, self._workers = runner, list[str]()
        self._was_muted, _LOG.disabled = _LOG.disabled, True

    def try_submit(self, trial: Trial) -> bool:
        worker = next((each for each in self._workers if each not in self._running), None)
        if worker:
            # As an argument of the task, the trial would be searched by Dask for other tasks.
            run = partial(_Payload.run, trial=trial)
            with self._connected():
                future = self._client.submit(run, self._payload, workers=[worker], pure=False)
            self._running[worker] = trial, future
        return worker is not None

    def collect(self) -> list[Trial]:
        with self._connected():
            self._wait()
            self._workers = self._current_workers()
            ended = [
                self._end(worker)
                for worker, (_, future) in list(self._running.items())
                if future.done() or worker not in self._workers
            ]
        if not ended:  # it may raise, and ended trials must be recorded first
            self._check_workers()
        return ended

    def close(self) -> None:
        with suppress(OSError, CancelledError, distributed.TimeoutError):
            self._client.close()
        _LOG.disabled = self._was_muted

    @cached_property
    def _payload(self) -> distributed.Future[_Payload]:
        # Scattered data dies with its workers. A task stays with the scheduler, which can hand it
        # to a new worker, and drops it when this client goes.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            return self._client.submit(_Payload(self._runner).itself, pure=False)

    def _current_workers(self) -> list[str]:
        """The current workers. New ones are checked for our code, as a task kills one without."""
        present = list(self._client.nthreads())
        if not (new := [worker for worker in present if worker not in self._workers]):
            return present
        answers = self._client.run(
            pkgutil.resolve_name, f"{__name__}:VERSION", workers=new, on_error="return"
        )
        for worker, answer in answers.items():
            if isinstance(answer, OSError):  # it has just left
                present.remove(worker)
            elif answer != VERSION:
                raise TuneError(f"the worker {worker} cannot run trials ({answer}). {_INSTALL}")
        return present

    def _wait(self) -> None:
        if futures := [future for _, future in self._running.values()]:
            with self._client.as_current(), suppress(distributed.TimeoutError):
                distributed.wait(futures, timeout=POLL, return_when="FIRST_COMPLETED")
        elif self._no_workers_since is not None:
            time.sleep(POLL)

    def _end(self, worker: str) -> Trial:
        trial, future = self._running.pop(worker)
        try:
            # A result that was lost with its worker would never come.
            return future.result(timeout=self._timeout) if worker in self._workers else trial
        except (distributed.KilledWorker, distributed.TimeoutError):
            return trial
        except (OSError, CancelledError):
            raise
        except Exception as error:  # a trial's own failures come back as results
            raise TuneError(
                f"the cluster at {self._address} cannot run a trial ({type(error).__name__}: "
                f"{error}). {_INSTALL}"
            ) from None
        finally:
            future.release()

    def _check_workers(self) -> None:
        if self._workers:
            self._no_workers_since = None
        elif self._no_workers_since is None:
            self._no_workers_since = time.monotonic()
            self._say(f"{self._address} has no workers; waiting {self._timeout:g} s for one")
        elif time.monotonic() - self._no_workers_since > self._timeout:
            raise TuneError(
                f"the scheduler at {self._address} has no workers. "
                f"Start some with `dask worker {self._address}`, or raise --wait"
            )

    @contextmanager
    def _connected(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            is_lost = (
                isinstance(error, OSError | CancelledError) or self._client.status != "running"
            )
            if not is_lost:
                raise
            raise TuneError(
                f"lost the scheduler at {self._address}. Finished trials are kept: "
                "start it again, and run the same command"
            ) from None


class _Payload:
    """The runner and the plug-in files that it names, which are sent to the cluster once."""

    def __init__(self, runner: TrialRunner) -> None:
        self._runner, self._files = runner, runner.plugin_files()

    def itself(self) -> _Payload:
        return self

    def run(self, trial: Trial) -> Trial:
        with tempfile.TemporaryDirectory(prefix="diffpc-") as folder:
            places = {}
            for index, (name, source) in enumerate(self._files.items()):
                place = places[name] = Path(folder, str(index), Path(name).name)
                place.parent.mkdir()
                place.write_bytes(source)
            return self._runner.with_plugins_at(places).run(trial)
