"""Whole commands, from start to exit: with an empty compile cache, and as the network grows."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from cases import EXAMPLES, chain

DIFFPC = Path(sys.executable).with_name("diffpc")
WIDTHS = (190, 1000, 3850)
"""Two hidden layers of each of these widths have ten times the weights of the last."""


def run(*command: object, cache: Path) -> tuple[float, float]:
    """Seconds and peak megabytes."""
    began, silent = time.perf_counter(), dict.fromkeys(("stdout", "stderr"), subprocess.DEVNULL)
    environment = os.environ | {"DIFFPC_CACHE": str(cache)}
    with subprocess.Popen(list(map(str, command)), env=environment, **silent) as process:
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, command
    return time.perf_counter() - began, usage.ru_maxrss / 1024


def report(mnist: str | None) -> None:
    print("\n| Command | Empty compile cache | Cached | MB |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)

        def row(name: str, *command: object, cache: str) -> None:
            is_cold = not (scratch / cache).exists()
            cold = f"{run(*command, cache=scratch / cache)[0]:.1f} s" if is_cold else ""
            seconds, peaks = zip(
                *(run(*command, cache=scratch / cache) for _ in range(3)), strict=True
            )
            print(f"| {name} | {cold} | {statistics.median(seconds):.2f} s | {max(peaks):.0f} |")

        def train(name: str, text: str, data: str, *more: object, cache: str) -> None:
            (file := scratch / "net.dpc").write_text(text)
            row(name, DIFFPC, "train", file, "--data", data, "--epochs=1", *more, cache=cache)

        digits, model = EXAMPLES / "digits.dpc", scratch / "model.safetensors"
        train("An epoch of `digits.dpc`", digits.read_text(), "digits", "-o", model, cache="a")
        train("The same with 12 layers", chain(*range(50, 61), shape="[8, 8]"), "digits", cache="b")
        row("`diffpc check`", DIFFPC, "check", digits, cache="a")
        row("`diffpc eval`", DIFFPC, "eval", model, "--data", "digits", cache="a")
        emitting = DIFFPC.with_name("diffpc-compile"), digits, "--weights", model
        row("`diffpc-compile`", *emitting, "--target=numba", "-o", scratch / "out", cache="a")
        row("The emitted `run.py`", sys.executable, scratch / "out" / "run.py", cache="c")
        for width in WIDTHS if mnist else ():
            name = f"An MNIST epoch, {width * (784 + width + 10):,} weights"
            train(name, chain(width, width), mnist, "--set=learn=adamw(3e-4, 256)", cache="a")
