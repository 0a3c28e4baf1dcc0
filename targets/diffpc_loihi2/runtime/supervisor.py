"""The supervisor, which runs Lava in a process group of its own so that it can be ended.

Lava hangs if a model raises, if a process dies, or if it is interrupted, and then it cannot be
stopped. So the host forks a supervisor, which starts Lava and watches its processes. When one
ends, or the host does, it kills the rest. Channels use anonymous memory, which cannot leak.
"""

import errno
import gc
import io
import mmap
import multiprocessing
import os
import signal
import sys
import threading
import time
import warnings
import weakref
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from types import SimpleNamespace
from typing import Any, NoReturn

from diffpc_compiler.runtime import RunError
from diffpc_loihi2.runtime.lava_api import Loihi2SimCfg, RunContinuous, infrastructure, use_fork

POLL_INTERVAL = 0.1
"""The seconds between checks that the other process is still alive."""
SHUTDOWN_TIMEOUT = 2.0
"""The seconds that a supervisor gets to end its processes."""
CHANNEL_SIZE = 4
"""The capacity of a channel. Lava's default of 64 would keep 128 copies of each weight matrix."""
OPEN_FILES = (1 << 20, 1 << 16, 10_240)
"""Limits to fall back on. The last is macOS's `OPEN_MAX`."""


def allow_more_files() -> None:
    """Raise the limit on open files as far as it goes, since each of Lava's channels takes some.

    macOS says that its hard limit is infinite, but refuses that as a soft one.
    """
    import resource  # here, so that the module can be imported where there is no fork

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft == resource.RLIM_INFINITY:
        return
    for limit in hard, *(each for each in OPEN_FILES if each > soft):
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (limit, hard))
            return


class Session:
    """The host's handle on a running network. `build` makes the driver from its end of a pipe."""

    def __init__(self, build: Callable[[Connection], Any]) -> None:
        self.is_waiting = False
        """Whether a request has been sent in full, and none of its reply has been read."""
        for stream in (sys.stdout, sys.stderr):  # or the supervisor would inherit what is buffered
            with suppress(AttributeError, OSError, ValueError):
                stream.flush()
        try:
            self._driver, driver = multiprocessing.Pipe()
            self._control, supervisor = multiprocessing.Pipe()
            host = self.host = os.getpid()
            with warnings.catch_warnings():  # the child needs no lock that our threads take
                warnings.simplefilter("ignore", DeprecationWarning)
                self.pid = os.fork()
        except OSError as error:
            raise RunError(_error_message(error)) from None
        if not self.pid:
            self._driver.close()
            self._control.close()
            _Supervisor(host, supervisor).run(lambda: build(driver))
        self.close = weakref.finalize(self, _stop, host, self.pid, self._driver, self._control)
        driver.close()
        supervisor.close()

    def request(self, method: str, *arguments: Any) -> Any:
        if _has_ended(self.pid):
            raise self._failure()
        try:
            self._driver.send((method, arguments))
        except OSError:
            raise self._failure() from None
        self.is_waiting = True
        return self.reply()

    def reply(self, timeout: float = float("inf")) -> Any:
        deadline = time.monotonic() + timeout
        while not (ready := wait([self._driver, self._control], POLL_INTERVAL)):
            if _has_ended(self.pid) or time.monotonic() > deadline:
                break
        self.is_waiting = False
        if self._driver in ready:
            with suppress(EOFError, OSError):
                return self._driver.recv()
        raise self._failure()

    def _failure(self) -> RunError:
        with suppress(EOFError, OSError):
            if self._control.poll(POLL_INTERVAL):
                return RunError(self._control.recv_bytes().decode())
        return RunError("Lava stopped with no message. Was it killed, or short of memory?")


def _has_ended(pid: int) -> bool:
    try:
        return os.waitpid(pid, os.WNOHANG)[0] != 0
    except ChildProcessError:
        return True


def _stop(host: int, pid: int, driver: Connection, supervisor: Connection) -> None:
    if os.getpid() != host:  # a copy of the session, in a process that the host forked
        return
    try:
        with suppress(OSError):
            supervisor.send_bytes(b"stop")
        deadline = time.monotonic() + SHUTDOWN_TIMEOUT
        while not _has_ended(pid) and time.monotonic() < deadline:
            time.sleep(0.002)
    finally:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(pid, signal.SIGKILL)
        with suppress(ChildProcessError):
            if not _has_ended(pid):
                os.kill(pid, signal.SIGKILL)  # it may not have left the host's group yet
                os.waitpid(pid, 0)
        driver.close()
        supervisor.close()


def _error_message(error: BaseException) -> str:
    if isinstance(error, OSError) and error.errno in (errno.EMFILE, errno.ENFILE):
        return "Lava has too few file descriptors. Raise the limit, as with `ulimit -n 1024`"
    if isinstance(error, OSError) and error.errno in (errno.EAGAIN, errno.ENOMEM):
        return f"Lava could not start its processes ({error.strerror}). Use a smaller network"
    return f"Lava failed with {type(error).__name__}: {error}"


class _AnonymousMemory:
    """A replacement for Lava's manager of named shared memory, which outlives a killed network."""

    def start(self) -> None:
        pass

    def create_shared_memory(self, size: int) -> SimpleNamespace:
        return SimpleNamespace(buf=memoryview(mmap.mmap(-1, size)))


class _Supervisor:
    def __init__(self, host: int, pipe: Connection) -> None:
        self.host, self.pipe = host, pipe
        self.driver: Any = None
        self.ending = threading.Lock()

    def run(self, build: Callable[[], Any]) -> NoReturn:
        try:
            self._detach()
            threading.Thread(target=self._watch, daemon=True).start()
            self.driver = build()
            config = Loihi2SimCfg(select_tag="fixed_pt")
            self.driver.run(RunContinuous(), config, {"pypy_channel_size": CHANNEL_SIZE})
            threading.Event().wait()
        except BaseException as error:
            self._finish(_error_message(error))
        finally:
            os._exit(1)  # a fork must not return into the host's code

    def _detach(self) -> None:
        os.setpgid(0, 0)  # Ctrl-C is for the host alone
        gc.freeze()  # so that the host's finalisers never run here
        signal.set_wakeup_fd(-1)
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGCHLD):
            signal.signal(number, signal.SIG_DFL)
        sys.stdout = sys.stderr = io.StringIO()  # the host's may be locked by another thread
        warnings.simplefilter("ignore")
        allow_more_files()
        if sys.platform == "linux":
            # Each message wakes a thread that then waits for the GIL. This avoids preemption.
            with suppress(OSError):
                os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
        multiprocessing.current_process().daemon = False  # a pool's worker may have no children
        use_fork()
        infrastructure.SharedMemoryManager = _AnonymousMemory

    def _actors(self) -> list[Any]:
        runtime = self.driver and self.driver.runtime
        manager = runtime and runtime._messaging_infrastructure
        return list(manager.actors) if manager else []

    def _watch(self) -> None:
        while os.getppid() == self.host:
            actors = {each: a for a in self._actors() for each in (a._pconn, a.sentinel)}
            ready = wait([self.pipe, *actors], POLL_INTERVAL)
            if self.pipe in ready:
                break
            if ready:
                self._finish(self._cause_of_death([actors[each] for each in ready]))
        self._finish(None)

    def _cause_of_death(self, ended: list[Any]) -> str:
        for actor in self._actors():
            with suppress(Exception):  # the exception may not survive being sent
                if actor.exception:
                    error, trace = actor.exception
                    places = [line for line in trace.splitlines() if line.startswith("  File")]
                    return f"{_error_message(error)}\n{places[-1]}"
        codes = ", ".join(str(actor.exitcode) for actor in dict.fromkeys(ended))
        return f"a Lava process ended ({codes}). Was it killed, or short of memory?"

    def _finish(self, message: str | None) -> NoReturn:
        with self.ending:
            if message:
                with suppress(OSError):
                    self.pipe.send_bytes(message.encode(errors="replace"))
            actors = self._actors()
            for actor in actors:
                actor.kill()
            for actor in actors:  # reap them, as a container may have no init that would
                with suppress(ChildProcessError):
                    os.waitpid(actor.pid, 0)
            os.killpg(os.getpid(), signal.SIGKILL)  # including any not yet listed as actors
            os._exit(0)
