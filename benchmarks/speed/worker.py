"""What every timed process does: warm up, then run a round whenever it is asked to.

Each has a process of its own, so that its peak memory is its own. This needs only the standard
library, as the peers run in another Python.
"""

import json
import resource
import sys
import time
from collections.abc import Callable

SECONDS = 0.8


def serve(one_round: Callable[[], float]) -> None:
    """Answer each line of input with the round's samples a second, and the peak megabytes."""
    for _ in sys.stdin:
        speed = one_round()
        usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
        peak = max(usage.ru_maxrss for usage in usages)
        print(json.dumps([speed, peak / 1024 ** (1 + (sys.platform == "darwin"))]), flush=True)


def repeating(call: Callable[[], object], samples: int) -> Callable[[], float]:
    """A round that repeats a call, which takes this many samples, for about `SECONDS`."""

    def one_round() -> float:
        began, calls = time.perf_counter(), 0
        while (elapsed := time.perf_counter() - began) < SECONDS:
            call()
            calls += 1
        return calls * samples / elapsed

    call()
    return one_round
