"""The speed and peak memory of every feature and interface, beside the fastest peers.

    python benchmarks/speed --mnist DIR --fashion DIR --cifar DIR --coil DIR --speech FILE
        --peer-python PYTHON

PYTHON has jax, optax and torch. A case's programs take turns, a round at a time, and the table
gives medians, since a machine's speed drifts. A case whose data is not given is left out.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

import startup
from cases import CASES
from peers import peers_of

AVX2_ALONE = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx2,+bmi,+bmi2,+fma,+lzcnt,+popcnt",
    "XLA_FLAGS": "--xla_cpu_max_isa=AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
}


def race(commands: Mapping[str, Sequence[str]], rounds: int) -> dict[str, tuple[float, float]]:
    """Each program's median samples a second, and its peak megabytes."""
    answers: dict[str, list[list[float]]] = {name: [] for name in commands}
    with ExitStack() as stack:
        pipes, workers = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}, {}
        for name, command in [*commands.items()] * rounds:
            if name not in workers:  # only now, so that its start disturbs no other's round
                workers[name] = stack.enter_context(subprocess.Popen(command, text=True, **pipes))
            print(file=workers[name].stdin, flush=True)
            answers[name].append(json.loads(workers[name].stdout.readline() or sys.exit(1)))
    return {
        name: (statistics.median(speed for speed, _ in each), each[-1][1])
        for name, each in answers.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for data in ("mnist", "fashion", "cifar", "coil", "speech"):
        parser.add_argument(f"--{data}", metavar="DIR")
    parser.add_argument("--peer-python", help="without it, only our side runs")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", default="", help="a pattern, such as 'predict|bit' or 'startup'")
    parser.add_argument("--avx2", action="store_true", help="hold us and the peers to AVX2")
    options = parser.parse_args(namespace=argparse.Namespace(digits="digits"))
    os.environ |= AVX2_ALONE if options.avx2 else {}
    print("| Work | Case | Samples a second | MB | Times each peer (its samples a second, MB) |")
    print("|---|---|---|---|---|")
    for number, case in enumerate(CASES):
        data = getattr(options, case.data)
        if not data or not re.search(options.only, f"{case.work} {case.name}"):
            continue
        ours = [sys.executable, str(Path(__file__).with_name("ours.py")), str(number), data]
        peers = peers_of(case) if options.peer_python else {}
        commands = {name: [options.peer_python, *arguments] for name, arguments in peers.items()}
        results = race({"ours": ours, **commands}, options.rounds)
        speed, peak = results.pop("ours")
        ratios = (
            f"{speed / s:.2f}× {name} ({s:,.0f}, {mb:.0f})" for name, (s, mb) in results.items()
        )
        row = case.work, case.name, f"{speed:,.0f}", f"{peak:.0f}", "; ".join(ratios)
        print(f"| {' | '.join(row)} |", flush=True)
    if re.search(options.only, "startup"):
        startup.report(options.mnist)


if __name__ == "__main__":
    main()
