"""The workers of a Dask cluster, which need share no files with this machine."""

from __future__ import annotations

import logging
import pkgutil
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from functools import cached_property
from importlib.metadata import version
from pathlib import Path

import distributed
from distributed.comm.addressing import get_address_host_port

from diffpc_compiler.errors import TuneError
from diffpc_compiler.tuning.bench import Bench
from diffpc_compiler.tuning.trials import Trial

VERSION = f"diffpc-compiler {version('diffpc-compiler')}"
_INSTALL = f"Install {VERSION}, with its cluster extra, on the scheduler and on every worker"
_LOG = logging.getLogger("distributed.client")
"""It prints tracebacks for a lost scheduler, which we report in words."""
POLL = 0.2
"""Seconds between looks at which workers there are."""


class Cluster:
    """Each trial is tied to one worker, and it is we who move it when that worker dies.

    Left to itself, Dask queues several tasks on a worker and blames them all for its death.
    """

    def __init__(
        self, bench: Bench, address: str, patience: float, say: Callable[[object], None]
    ) -> None:
        self._address, self._patience, self._say = address, patience, say
        self._running: dict[str, tuple[Trial, distributed.Future[Trial]]] = {}
        self._deserted_since: float | None = None
        say(f"connecting to {address}")
        try:
            get_address_host_port(address)  # a client that is given nonsense fails untidily
            self._client = distributed.Client(address, timeout=patience, set_as_default=False)
        except (OSError, ValueError, TypeError, RuntimeError) as error:
            raise TuneError(
                f"cannot reach a Dask scheduler at {address} ({error}). "
                "Give the address that `dask scheduler` prints, such as tcp://HOST:8786"
            ) from None
        self._bench, self._workers = bench, list[str]()
        self._was_quiet, _LOG.disabled = _LOG.disabled, True

    def offer(self, trial: Trial) -> bool:
        worker = next((each for each in self._workers if each not in self._running), None)
        if worker:
            with self._connected():
                future = self._client.submit(
                    _Parcel.run, self._parcel, _Sealed(trial), workers=[worker], pure=False
                )
            self._running[worker] = trial, future
        return worker is not None

    def collect(self) -> list[Trial]:
        with self._connected():
            self._pause()
            self._workers = self._muster()
            ended = [
                self._end(worker)
                for worker, (_, future) in list(self._running.items())
                if future.done() or worker not in self._workers
            ]
        if not ended:  # else they must be recorded first
            self._check_workers()
        return ended

    def close(self) -> None:
        with suppress(OSError, CancelledError, distributed.TimeoutError):
            self._client.close()
        _LOG.disabled = self._was_quiet

    @cached_property
    def _parcel(self) -> distributed.Future[_Parcel]:
        # Scattered data dies with its workers. A task stays with the scheduler, which can hand it
        # to a new worker, and drops it when this client goes.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            return self._client.submit(_Parcel(self._bench).itself, pure=False)

    def _muster(self) -> list[str]:
        """The workers there are now. A task kills one that lacks our code, so each is asked."""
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

    def _pause(self) -> None:
        if futures := [future for _, future in self._running.values()]:
            with self._client.as_current(), suppress(distributed.TimeoutError):
                distributed.wait(futures, timeout=POLL, return_when="FIRST_COMPLETED")
        elif self._deserted_since is not None:
            time.sleep(POLL)

    def _end(self, worker: str) -> Trial:
        trial, future = self._running.pop(worker)
        try:
            # A result that was lost with its worker would never come.
            return future.result(timeout=self._patience) if worker in self._workers else trial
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
            self._deserted_since = None
        elif self._deserted_since is None:
            self._deserted_since = time.monotonic()
            self._say(f"{self._address} has no workers; waiting {self._patience:g} s for one")
        elif time.monotonic() - self._deserted_since > self._patience:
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


class _Sealed:
    """Dask looks inside a dataclass for tasks, and into a plain object it does not."""

    def __init__(self, trial: Trial) -> None:
        self.trial = trial


class _Parcel:
    """The bench, with the plug-in files that it names."""

    def __init__(self, bench: Bench) -> None:
        self._bench, self._files = bench, bench.plugin_files()

    def itself(self) -> _Parcel:
        return self

    def run(self, sealed: _Sealed) -> Trial:
        with tempfile.TemporaryDirectory(prefix="diffpc-") as folder:
            places = {}
            for index, (name, source) in enumerate(self._files.items()):
                place = places[name] = Path(folder, str(index), Path(name).name)
                place.parent.mkdir()
                place.write_bytes(source)
            return self._bench.with_plugins_at(places).run(sealed.trial)
