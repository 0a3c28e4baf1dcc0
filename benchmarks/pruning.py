"""The speed of pruned networks on `numba`, with the sparse link and with the dense one alone.

NUMBA_NUM_THREADS=1 python benchmarks/pruning.py --mnist DIR [--models DIR]

Each network is pruned by `MagnitudePruning` as it trains, and then timed with its masks held. The
two links take turns, and are timed in process CPU time. Their results must be identical.
"""

import argparse
import pickle
import statistics
import tempfile
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np

import diffpc_compiler as dpc
from diffpc_compiler.data import load
from diffpc_compiler.ir import Graph, Mask
from diffpc_compiler.library import MagnitudePruning
from diffpc_compiler.passes import Pass
from diffpc_numba.codegen import wiring

NETWORKS = {
    "784-400-10": "input x: [28, 28]\nlayer a = relu(dense(x, 400))\noutput y = dense(a, 10)",
    "2048-1024-10": "input x: 2048\nlayer a = relu(dense(x, 1024))\noutput y = dense(a, 10)",
}
DENSITIES = 0.5, 0.2, 0.1, 0.03, 0.01
EPOCHS = 4
LEARN = "\nlearn adamw(lr=1e-3, batch=256, weight_decay=0.15)"


@dataclass(frozen=True)
class HeldMasks(Pass):
    name = "held-masks"
    factors: Mapping[str, Any]

    def apply(self, graph: Graph) -> Graph:
        graph = graph.copy()
        graph.masks.append(Mask(tuple(self.factors), lambda *_: self.factors))
        return graph


def samples(network: str, mnist: str) -> tuple[Any, Any]:
    """MNIST or, for the wide network, a random projection of a part of it, which has no zeros."""
    train = load(mnist).train
    if network == "784-400-10":
        return train.x, train.y
    projection = np.random.default_rng(0).standard_normal((784, 2048), np.float32)
    return train.x[:8192].reshape(-1, 784) @ projection, train.y[:8192]


def pruned(network: str, keep: float, x: Any, y: Any, folder: Path) -> tuple[Any, Any]:
    """The weights and the masks after five epochs of pruning."""
    if not (path := folder / f"{network}-{keep}.pickle").exists():
        model = dpc.compile(NETWORKS[network] + LEARN, passes=[MagnitudePruning(keep=keep)])
        model.fit(x, y, epochs=5, progress=False)
        path.write_bytes(pickle.dumps((model.weights, dict(model.graph.factors))))
    weights, factors = pickle.loads(path.read_bytes())
    return weights, factors


def compare(models: list[dpc.Model], work: Callable[[dpc.Model], Any], rounds: int) -> list[float]:
    """Each model's median time for the work, and the median of the two times' ratios."""
    seconds: list[list[float]] = [[], []]
    turns = list(zip(models, (0, wiring.MOST_DENSITY), seconds, strict=True))
    for _ in range(rounds + 1):
        results = []
        turns.reverse()
        for model, most, times in turns:
            with patch.object(wiring, "MOST_DENSITY", most):
                began = time.process_time()
                results.append(work(model))
                times.append(time.process_time() - began)
        np.testing.assert_equal(*results)
    dense, sparse = np.array(seconds)[:, 1:]  # the first round builds the machines
    return [statistics.median(each) for each in (dense, sparse, dense / sparse)]


def measure(network: str, keep: float, x: Any, y: Any, folder: Path) -> str:
    weights, factors = pruned(network, keep, x, y, folder)
    models = [dpc.compile(NETWORKS[network] + LEARN, passes=[HeldMasks(factors)]) for _ in range(2)]
    for model in models:
        model.set_weights(weights)

    def train(model: dpc.Model) -> Any:
        model.fit(x, y, epochs=EPOCHS, progress=False)
        return model.weights

    cases: list[tuple[int, Callable[[dpc.Model], Any], int]] = [
        (EPOCHS * len(x), train, 4),
        (8192, lambda model: [model.predict(part) for part in np.split(x[:8192], 8)], 20),
        (512, lambda model: np.array([model.predict(x[k : k + 1]) for k in range(512)]), 20),
    ]
    row = f"| {network} | {keep} |"
    for count, work, rounds in cases:
        _, seconds, gain = compare(models, work, rounds)
        row += f" {float(f'{count / seconds:.3g}'):,.0f} | {gain:.2f} |"
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mnist", required=True)
    parser.add_argument("--models", help="a folder that keeps the pruned networks between runs")
    parser.add_argument("--networks", nargs="+", choices=NETWORKS, default=NETWORKS)
    parser.add_argument("--densities", nargs="+", type=float, default=DENSITIES)
    options = parser.parse_args()
    print("| Network | Density | Training | × dense | Batch 1,024 | × dense | Batch 1 | × dense |")
    with tempfile.TemporaryDirectory() as scratch:
        for network in options.networks:
            x, y = samples(network, options.mnist)
            for keep in options.densities:
                print(measure(network, keep, x, y, Path(options.models or scratch)), flush=True)


if __name__ == "__main__":
    main()
