"""The thread pool: it runs kernels in order and in parallel, with no Python between them.

Work is cut into parts. Each thread starts on a share of its own, the same one every time so that
its cache stays warm, and then claims what is left of the others'. So the caller never waits for a
worker to wake, a busy machine or a forked process only loses speed, and no result depends on
which thread did what. Numba's own threading layers offer none of these.
"""

import ctypes
import os
import sys
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types

from diffpc_compiler.native.kernel import Kernel, inline
from diffpc_compiler.native.memory import aligned_zeros
from diffpc_compiler.native.primitive import Emitter, Value, primitive
from diffpc_compiler.native.structs import Pointer, Struct, type_of
from diffpc_compiler.support.caching import cached_property

THREADS: int = numba.config.NUMBA_NUM_THREADS
PATIENCE = 40_000
"""The number of times that an idle worker polls before it sleeps: about a millisecond."""
WORD = ir.IntType(64)

# The board is the pool's shared memory: the current job, then counters of two cache lines each.
FUNCTION, ARGUMENTS, TICK, COUNT, TILE, PARTS, YIELD, LAUNCHED = range(8)
LINE = 16
DONE, UNCLAIMED = LINE, 2 * LINE
AT_WORK = 1
"""The offset, from a thread's count of unclaimed parts, of the flag that it has started them."""


_FUNCTION = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 5)


@dataclass(frozen=True)
class Step:
    kernel: Kernel
    arguments: Struct
    tick: int = 0

    def row(self) -> tuple[int, int, int]:
        return self.kernel.address(type_of(self.arguments)), self.arguments.address, self.tick

    @cached_property
    def call(self) -> Callable[[int, int, int, int], None]:
        """The step as a function of `start, stop, tick, thread`. It releases the GIL."""
        function, arguments, _ = self.row()
        return partial(_FUNCTION(function), arguments)


def in_order(steps: Sequence[Step], tile: int = 1 << 62) -> Step:
    """A step that takes `tile` items at a time through all of these steps.

    Its own tick is added to theirs, as is that of `in_parallel`.
    """
    return Step(_in_order, Steps(table=table_of(steps), count=len(steps), tile=tile))


class _Table(np.ndarray[Any, Any]):
    owned: Sequence[Step]


def table_of(steps: Sequence[Step]) -> Any:
    """The steps in the form that `run_step` takes. The table keeps them alive."""
    rows = cache(lambda kernel, arguments: Step(kernel, arguments).row()[:2])
    table = np.array([(*rows(step.kernel, step.arguments), step.tick) for step in steps], np.int64)
    owner = table.view(_Table)
    owner.owned = steps
    return owner


def in_parallel(step: Step, tile: int, count: int = 0) -> Step:
    """A step that shares `count` items, or else the launch's, among the threads by tiles."""
    job = Job(board=_pool.board, step=table_of([step]), count=count, tile=tile, threads=THREADS)
    return Step(_in_parallel, job)


def launch(step: Step, count: int = 1, *, workers: bool = True) -> None:
    """Run a step on the items 0 to `count`."""
    with _pool.lock:
        if not workers:
            return step.call(0, count, step.tick, 0)
        try:
            _pool.wake()
            return step.call(0, count, step.tick, 0)
        finally:
            _pool.board[LAUNCHED] = 0


class Steps(Struct):
    table: Pointer[np.int64]
    count: int
    tile: int


class Job(Struct):
    board: Pointer[np.int64]
    step: Pointer[np.int64]
    count: int
    tile: int
    threads: int


@primitive(lambda *args: types.none)
def _call(e: Emitter, function: Value, *args: Value) -> None:
    pointer = ir.FunctionType(ir.VoidType(), [WORD] * len(args)).as_pointer()
    target = e.builder.inttoptr(function.ir, pointer)
    e.builder.call(target, [e.scalar(arg, types.int64) for arg in args])


@primitive(lambda pointer, index: types.int64)
def _peek(e: Emitter, pointer: Value, index: Value) -> Any:
    return e.builder.load_atomic(e.address(pointer, index, WORD), "acquire", 8)


@primitive(lambda pointer, index, value: types.none)
def _publish(e: Emitter, pointer: Value, index: Value, value: Value) -> None:
    e.builder.store_atomic(
        e.scalar(value, types.int64), e.address(pointer, index, WORD), "release", 8
    )


@primitive(lambda pointer, index, amount: types.int64)
def _fetch_add(e: Emitter, pointer: Value, index: Value, amount: Value) -> Any:
    address = e.address(pointer, index, WORD)
    return e.builder.atomic_rmw("add", address, e.scalar(amount, types.int64), "acq_rel")


@primitive(lambda: types.none)
def _pause(e: Emitter) -> None:
    architecture, _ = e.cpu()
    if architecture == "x86_64":
        e.call("llvm.x86.sse2.pause", ir.VoidType())
    elif architecture in ("aarch64", "arm64"):
        e.call("llvm.aarch64.isb", ir.VoidType(), ir.IntType(32)(15))


@inline
def run_step(table: Any, index: int, start: int, stop: int, tick: int, thread: int) -> None:
    step = table + 3 * index
    _call(step[0], step[1], start, stop, step[2] + tick, thread)


@Kernel
def _in_order(steps: Steps, start: int, stop: int, tick: int, thread: int) -> None:
    while start < stop:
        end = min(start + steps.tile, stop)
        for index in range(steps.count):
            run_step(steps.table, index, start, end, tick, thread)
        start = end


@inline
def _work(board: Pointer[np.int64], thread: int, threads: int) -> bool:
    """Do the unclaimed parts, if any. The job cannot change while a claimed part is not done."""
    done = 0
    for turn in range(threads):
        owner = (thread + turn) % threads
        counter = UNCLAIMED + LINE * owner
        # Moving a part to another cache costs more than waiting for an owner that is nearly done.
        while _peek(board, counter) > (_peek(board, counter + AT_WORK) if turn else 0):
            left = _fetch_add(board, counter, -1)
            if left <= 0:
                break
            if turn == 0:
                _publish(board, counter + AT_WORK, 1)
            start = (board[PARTS] * (owner + 1) // threads - left) * board[TILE]
            stop = min(start + board[TILE], board[COUNT])
            _call(board[FUNCTION], board[ARGUMENTS], start, stop, board[TICK], thread)
            done += 1
    if done:
        _fetch_add(board, DONE, done)
    return done > 0


@inline
def _wait(board: Pointer[np.int64], idle: int) -> None:
    """One turn of a spin-wait. It yields now and then, as the awaited thread may need this core."""
    if idle % 256 == 255:
        _call(board[YIELD])
    _pause()


@Kernel
def _in_parallel(job: Job, start: int, stop: int, tick: int, thread: int) -> None:
    board, count = job.board, job.count or stop
    # A fixed count keeps its tiles, which a kernel may rely on. A launch's is split evenly.
    tile = job.tile if job.count else min(job.tile, -(-count // job.threads))
    if count <= tile:
        run_step(job.step, 0, 0, count, tick, 0)
        return
    parts = -(-count // tile)
    board[FUNCTION], board[ARGUMENTS], board[TICK] = job.step[0], job.step[1], job.step[2] + tick
    board[COUNT], board[TILE], board[PARTS], board[DONE] = count, tile, parts, 0
    for owner in range(job.threads):
        share = parts * (owner + 1) // job.threads - parts * owner // job.threads
        _publish(board, UNCLAIMED + LINE * owner + AT_WORK, 0)
        _publish(board, UNCLAIMED + LINE * owner, share)
    _work(board, 0, job.threads)
    idle = 0
    while _peek(board, DONE) < parts:
        idle += 1
        _wait(board, idle)


@Kernel
def _serve(job: Job, start: int, stop: int, tick: int, thread: int) -> None:
    idle = 0
    while idle < PATIENCE:
        idle = 0 if _work(job.board, thread, job.threads) else idle + 1
        if idle == PATIENCE and _peek(job.board, LAUNCHED):  # workers are woken only once a launch
            idle = 0
        _wait(job.board, idle)


class _ThreadPool:
    def __init__(self) -> None:
        self.board = aligned_zeros(UNCLAIMED + LINE * THREADS, np.int64)
        self.reset()

    def reset(self) -> None:
        """Start with no workers, as a forked process does."""
        self.board[:] = 0
        if sys.platform == "win32":
            yield_cpu = ctypes.windll.kernel32.SwitchToThread
        else:
            yield_cpu = ctypes.CDLL(None).sched_yield
        self.board[YIELD] = ctypes.cast(yield_cpu, ctypes.c_void_p).value
        self.lock, self.wakes = threading.Lock(), list[threading.Event]()

    def wake(self) -> None:
        self.board[LAUNCHED] = 1
        while len(self.wakes) < THREADS - 1:
            serving, wake = Step(_serve, Job(board=self.board, threads=THREADS)), threading.Event()
            arguments = serving, serving.call, wake, len(self.wakes) + 1
            threading.Thread(target=_run_worker, args=arguments, daemon=True).start()
            self.wakes.append(wake)
        for wake in self.wakes:
            if not wake.is_set():
                wake.set()


def _run_worker(kept: Step, serve: Callable[..., None], wake: threading.Event, thread: int) -> None:
    while wake.wait():
        wake.clear()  # first, so that a wake-up that comes as it goes idle is not lost
        serve(0, 0, 0, thread)


_pool = _ThreadPool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.reset)
