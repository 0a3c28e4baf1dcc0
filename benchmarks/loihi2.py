"""Lava against the numba target at full size, and Lava's speed and tidiness.

python benchmarks/loihi2.py agreement --data MNIST_FOLDER
python benchmarks/loihi2.py speed
"""

import argparse
import contextlib
import logging
import resource
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np

import diffpc_compiler as dpc
from diffpc_compiler.data import load

MNIST = """\
input  image: [28, 28]
layer  hidden = relu(dense(image, 400))
output label  = dense(hidden, 10)
prepare standardize
learn adamw(lr=1e-3, batch=256)
"""
DIGITS = Path(__file__).parents[1] / "examples" / "digits.dpc"
LOCAL = "input image: [8, 8]\nlayer hidden = relu(dense(image, 256))\n"
LOCAL += "output label = dense(hidden, 10)\nlearn local\n"


def agreement(options: argparse.Namespace) -> bool:
    mnist, digits = load(options.data), load("digits").train
    assert mnist.train and mnist.test and digits  # noqa: PT018
    x, y = mnist.test.x[: options.images], mnist.test.y[: options.images]
    with tempfile.TemporaryDirectory() as folder, dpc.compile(MNIST, "numba") as trained:
        trained.fit(mnist.train.x, mnist.train.y, epochs=options.epochs)
        trained.save(path := Path(folder) / "mnist.safetensors")
        with dpc.load(path, "loihi2") as model:
            outputs = model.predict(x)
        same = int((outputs == trained.predict(x)).all(axis=1).sum())
    accuracy = (outputs.argmax(axis=1) == y).mean()
    print(f"784-400-10: {same:,} of {len(x):,} outputs identical; accuracy in Lava {accuracy:.1%}")
    agrees = same == len(x)
    for name, source in (("adamw", DIGITS), ("local", LOCAL)):
        weights = []
        for target in ("numba", "loihi2"):
            with dpc.compile(source, target) as model:
                before = flat(model.weights)
                model.fit(digits.x[: options.samples], digits.y[: options.samples], epochs=2)
                weights.append(flat(model.weights))
        same, changed = int((weights[0] == weights[1]).sum()), int((weights[1] != before).sum())
        print(
            f"digits, {name}, 2 epochs of {options.samples}: {same:,} of {len(before):,} weights "
            f"identical; training changed {changed:,}"
        )
        agrees &= same == len(before)
    return agrees


def speed(options: argparse.Namespace) -> bool:
    random = np.random.default_rng(0)
    x, y = random.random((options.samples, 28, 28)), random.integers(0, 10, options.samples)
    with dpc.compile(MNIST, "loihi2") as model:
        ticks = options.samples * sum(stage.ticks for stage in model.graph.stages.values())
        print(f"first start, with importing Lava: {seconds(model.predict, x[:1]):.2f} s")
        rates = [ticks / seconds(model.relax, x, y) for _ in range(5)]
        print(f"784-400-10: {statistics.median(rates):,.0f} ticks/s (best {max(rates):,.0f})")
        print(f"predicting: {len(x) / seconds(model.predict, x):,.0f} samples/s")
    with tempfile.TemporaryDirectory() as folder:
        (source := Path(folder) / "net.dpc").write_text(MNIST)
        command = [Path(sys.executable).with_name("diffpc-compile"), source, "--target", "loihi2"]
        command += ["-o", Path(folder) / "out"]
        took = seconds(subprocess.run, command, check=True, capture_output=True)
        print(f"diffpc-compile: {took:.2f} s")
    before, began = holdings(), time.perf_counter()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    for _ in range(20):
        with model:
            model.predict(x[:1])
    print(f"start, predict and stop: {(time.perf_counter() - began) / 20:.2f} s")
    growth = {name: count - before[name] for name, count in holdings().items()}
    print(f"left after 20 rounds: {growth}")
    print(f"peak memory grew {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / peak - 1:.1%}")
    return not any(growth.values())


def holdings() -> dict[str, int]:
    """What a leak would add to, on Linux. Lava's processes are forks, with this command line."""
    ours, copies = Path("/proc/self/cmdline").read_bytes(), 0
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with contextlib.suppress(OSError):
            copies += path.read_bytes() == ours
    return {
        "processes": copies,
        "threads": threading.active_count(),
        "file descriptors": len(list(Path("/proc/self/fd").iterdir())),
        "shared memory": len(list(Path("/dev/shm").iterdir())),
        "log handlers": len(logging.getLogger().handlers),
    }


def flat(weights: Mapping[str, np.ndarray]) -> np.ndarray:
    return np.concatenate([values.ravel() for values in weights.values()])


def seconds(function: Callable[..., object], *arguments: object, **keywords: object) -> float:
    began = time.perf_counter()
    function(*arguments, **keywords)
    return time.perf_counter() - began


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    commands = parser.add_subparsers(required=True)
    first, second = commands.add_parser("agreement"), commands.add_parser("speed")
    first.add_argument("--data", default="mnist", help="MNIST, by its folder or name")
    first.add_argument("--epochs", type=int, default=10, help="of MNIST, on numba")
    first.add_argument("--images", type=int, default=1000)
    first.add_argument("--samples", type=int, default=128, help="of digits, to train on in Lava")
    first.set_defaults(run=agreement)
    second.add_argument("--samples", type=int, default=40)
    second.set_defaults(run=speed)
    options = parser.parse_args()
    return 0 if options.run(options) else 1


if __name__ == "__main__":
    sys.exit(main())
