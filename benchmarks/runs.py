"""Training runs for the accuracy benchmarks: one to a core, and kept so that they can resume."""

import argparse
import hashlib
import json
import statistics
import time
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import astuple, dataclass, replace
from pathlib import Path
from typing import Any

import loky
import numpy as np

import diffpc_compiler as dpc
from diffpc_compiler.backend.explanation import explain
from diffpc_compiler.backend.targets import find_target
from diffpc_compiler.data import Samples, load
from diffpc_compiler.data.splitting import split
from diffpc_compiler.equivalence.verification import verify_network
from diffpc_compiler.frontend import format_network
from diffpc_compiler.network import Network
from diffpc_compiler.support.files import write_atomically

RULES: dict[str, dict[str, Any]] = {
    "DiffPC": {"target": "numba"},
    "backprop": {"target": "float", "rule": "backprop"},
}
DATA = {"mnist": "mnist", "fashion": "fashion-mnist", "cifar": "cifar-10", "speech": "fsdd.npz"}
HELD_OUT = 1 / 6
INSPECTED = 64
"""Cosines and synaptic operations are measured on this many unseen samples."""
Figures = dict[str, Any]


@dataclass(frozen=True)
class Job:
    """A network, scored after its last epoch on the test set or on held-out training data."""

    text: str
    data: str
    rule: str
    seed: int
    validates: bool
    passes: str | None


def add_options(parser: argparse.ArgumentParser) -> None:
    for name, default in DATA.items():
        parser.add_argument(f"--{name}", default=default, metavar="DATA")
    parser.add_argument("--only", nargs="+", help="the names of the networks to run")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--validate", action="store_true", help="never read the test set")
    parser.add_argument("--jobs", type=int, default=loky.cpu_count())
    parser.add_argument("--runs", type=Path, default=Path("build/runs"), help="finished runs")


def jobs_of(
    network: Network, data: str, rule: str, options: argparse.Namespace, passes: str | None = None
) -> list[Job]:
    """One for each seed."""
    text, data = format_network(network), getattr(options, data, data)
    return [Job(text, data, rule, seed, options.validate, passes) for seed in options.seeds]


def run_all(groups: Sequence[Sequence[Job]], options: argparse.Namespace) -> list[list[Figures]]:
    warnings.filterwarnings("ignore", "A worker was restarted")  # for holding a data set
    options.runs.mkdir(parents=True, exist_ok=True)
    one_thread = dict.fromkeys(("NUMBA_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
    with loky.ProcessPoolExecutor(options.jobs, env=one_thread) as pool:
        futures = [[pool.submit(_kept, job, options.runs) for job in jobs] for jobs in groups]
        return [[future.result() for future in group] for group in futures]


def _kept(job: Job, folder: Path) -> Figures:
    digest = hashlib.sha256(repr(astuple(job)).encode()).hexdigest()[:16]
    path = folder / f"{job.rule} {digest}.json"
    if not path.exists():
        write_atomically(path, json.dumps(_run(job)).encode())
    return json.loads(path.read_text())


def _run(job: Job) -> Figures:
    """A run that stops has an accuracy of 0."""
    warnings.simplefilter("ignore", dpc.TrainingWarning)
    data = load(job.data)
    train, test = split(data.train, HELD_OUT, 0) if job.validates else (data.train, data.test)
    model = dpc.compile(job.text, seed=job.seed, passes=job.passes, **RULES[job.rule])
    began = time.perf_counter()
    try:
        last = model.fit(train.x, train.y, progress=False)[-1]
    except dpc.RunError as error:
        return {"accuracy": 0.0, "problems": [str(error)]}
    figures = {
        "seconds": time.perf_counter() - began,
        "accuracy": 100 * model.evaluate(test.x, test.y).accuracy,
        "problems": [problem.message for problem in last.problems],
    }
    if not model.formats:
        return figures
    top = last.traffic.activity_spikes[model.network.hidden[-1].name] / last.traffic.samples
    return figures | last.traffic.bits_per_neuron | {"moving": top} | _inspect(model, test)


def _inspect(model: dpc.Model, unseen: Samples) -> Figures:
    network, setup = model.network, replace(model.setup, formats=model.formats)
    rows = np.linspace(0, len(unseen) - 1, INSPECTED, dtype=np.int64)
    batch = model.intake.labelled(unseen.x[rows], unseen.y[rows])
    found = verify_network(setup, batch)
    try:
        fits = bool(dpc.Model(setup, find_target("loihi2"), model.seed))
    except dpc.CompileError:
        fits = False
    return {
        "cosine": min(found.cosines[name] or 0 for name in network.weight_shapes()),
        "backprop cosine": min(layer.backprop_cosine or 0 for layer in found.layers),
        "ticks": network.relaxation.n * network.relaxation.cycles,
        "operations": explain(model.engine, batch)["activity"][-1]["synaptic_operations"],
        "fits": fits,
    }


def mean(runs: Iterable[Figures], key: str) -> float:
    return statistics.mean(each.get(key, np.nan) for each in runs)


def accuracies(runs: Sequence[Figures]) -> str:
    """The mean, and then each seed's. A run that stopped or reported a problem is marked."""
    each = (f"{run['accuracy']:.2f}{'!' * bool(run['problems'])}" for run in runs)
    return f"{mean(runs, 'accuracy'):.2f} ({', '.join(each)})"


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    for cells in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join('' if cell is None else str(cell) for cell in cells)} |")
    print()
