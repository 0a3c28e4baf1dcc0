"""The thread pool under stress. Its size is fixed on import, so this file is also a script."""

import faulthandler
import os
import random
import signal
import subprocess
import sys
import time
import traceback
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from diffpc_compiler.native import (
    THREADS,
    Kernel,
    Pointer,
    Step,
    Struct,
    in_order,
    in_parallel,
    launch,
)

WIDTH = 300
HANG = 120
"""Seconds after which a process is taken to be deadlocked."""


class Link(Struct):
    source: Pointer[np.int64]
    sources: int
    values: Pointer[np.int64]
    visits: Pointer[np.int64]
    threads: Pointer[np.int64]
    noise: Pointer[np.int64]
    effort: int


@Kernel
def add_one(link, start, stop, tick, thread):
    """Reads the step before in reverse, so what it reads was written by other threads."""
    for item in range(start, stop):
        value = noise = link.source[link.sources - 1 - item % link.sources]
        for _ in range(link.effort):  # leaves time for a step that starts early to be caught
            noise = noise * noise + item
        link.noise[item] = noise
        link.values[item] = value + 1
        link.visits[item] += 1
        link.threads[item] = thread


class Chain:
    """Parallel steps, back to back, each of which adds one to what the step before it wrote."""

    def __init__(self, rng):
        self.count = rng.choice([1, 2, THREADS - 1, THREADS + 1, rng.randint(1, WIDTH), WIDTH])
        fixed = [rng.choice([0, rng.randint(1, WIDTH)]) for _ in range(rng.randint(1, 6))]
        counts = np.array([WIDTH, *(count or self.count for count in fixed)])
        self.arrays = np.zeros((4, len(counts), WIDTH), np.int64)
        self.values, self.visits, self.threads, noise = self.arrays
        self.is_item = np.arange(WIDTH) < counts[1:, None]
        steps = []
        for row, count in enumerate(fixed, 1):
            link = Link(
                source=self.values[row - 1],
                sources=counts[row - 1],
                values=self.values[row],
                visits=self.visits[row],
                threads=self.threads[row],
                noise=noise[row],
                effort=rng.choice([0, 20, 200]),
            )
            steps.append(in_parallel(Step(add_one, link), rng.choice([1, 2, 7, 64, WIDTH]), count))
        self.step = in_order(steps)

    def check(self, first):
        """Launch it, and say whether any worker took part."""
        self.arrays[:] = 0
        self.values[0] = first
        launch(self.step, self.count)
        assert (self.visits[1:] == self.is_item).all(), "an item was not done exactly once"
        expected = (first + np.arange(1, len(self.values)))[:, None] * self.is_item
        assert (self.values[1:] == expected).all(), "a step missed a write of the one before"
        assert 0 <= self.threads.min() <= self.threads.max() < THREADS
        return self.threads.any()


def stress(seed, launches):
    """At least this many launches, and more until a worker has taken part in one."""
    rng, was_helped = random.Random(seed), False
    while launches > 0 or not was_helped:
        chain = Chain(rng)
        for _ in range(20):
            was_helped |= chain.check(rng.randrange(1 << 40))
        launches -= 20


def stress_in_a_fork():
    if (child := os.fork()) == 0:
        signal.alarm(HANG)
        try:
            stress(0, 500)
            os._exit(0)
        finally:
            traceback.print_exc()
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0, "the forked process failed"


def main():
    faulthandler.dump_traceback_later(HANG, exit=True)
    assert int(os.environ["NUMBA_NUM_THREADS"]) == THREADS
    stress(0, 4000)
    for seed in range(20):
        time.sleep(seed / 1000)  # workers fall asleep after about a millisecond
        stress(seed, 20)
    with ThreadPoolExecutor() as pool:
        runs = [pool.submit(stress, seed, 1000) for seed in range(4)]
        if hasattr(os, "fork"):
            stress_in_a_fork()  # while other threads are in the middle of launches
        for run in runs:
            run.result()
    stress(1, 1000)


@pytest.mark.parametrize("threads", [2, 3, 8])
def test_every_item_is_done_once_and_each_step_sees_the_one_before(threads):
    env = os.environ | {"NUMBA_NUM_THREADS": str(threads)}
    done = subprocess.run([sys.executable, __file__], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


if __name__ == "__main__":
    main()
