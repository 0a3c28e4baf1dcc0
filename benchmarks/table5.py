"""The paper's Table 5: the mean |x_T − x| of the hidden layer, between DiffPC and float PC.

    python benchmarks/table5.py [--trials 300] [--passes PASSES] [--json]

Each trial draws a 128-200-10 network with weights and biases uniform in ±1/√fan-in, and one input
and target uniform in [−1, 1]. Both sides use the same quantised weights. The paper leaves out m,
γ and the number of cycles, which here are 1, 0.05 and 15. The oracle keeps its
own gates, so a flipped φ′ counts against us.
"""

import argparse
import json
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

import diffpc_compiler as dpc
from diffpc_compiler.backend import FixedPointEngine
from diffpc_compiler.equivalence.float_pc import FloatNetwork
from diffpc_compiler.formats.weights import quantize

NETWORK = """
input  x: 128 in [-1, 1]
layer  hidden = relu(dense(x, 200))
output y = dense(hidden, 10)
schedule cyclic_decay(m=1, n={n}, cycles=15, gamma=0.05, a={a})
prime {priming}
"""
DECAYS = (1.0, 0.5, 0.25, 0.1)
PAPER = {
    3: (0.1506, 0.0627, 0.0292, 0.0168),
    4: (0.0750, 0.0312, 0.0158, 0.0106),
    5: (0.0373, 0.0169, 0.0102, 0.0083),
    6: (0.0197, 0.0107, 0.0083, 0.0075),
    7: (0.0117, 0.0085, 0.0075, 0.0072),
}
PRIMINGS = ("graded", "ternary")
FINEST = 16
MEASURES = ("eq7", "lagged", "moved")


def trials(engine: FixedPointEngine, count: int) -> Iterator[tuple[Any, Any]]:
    """Load each trial's weights, and give its input and target.

    All trials have weights of one range, so they share the formats, and compile once.
    """
    for trial in range(count):
        random = np.random.default_rng(trial)
        for name, values in draw_weights(random).items():
            engine.integers[name][...] = quantize(values, engine.formats.weights[name])
        engine.machine.load(engine.integers)
        yield random.uniform(-1, 1, (1, 128)).astype(np.float32), random.uniform(-1, 1, (1, 10))


def draw_weights(random: np.random.Generator) -> dict[str, Any]:
    return {
        f"{layer}.{kind}": random.uniform(-1, 1, shape) / math.sqrt(inputs)
        for layer, outputs, inputs in (("hidden", 200, 128), ("y", 10, 200))
        for kind, shape in (("weight", (outputs, inputs)), ("bias", outputs))
    }


def measure(
    n: int, a: float, priming: str, count: int, target: str, passes: str | None = None
) -> dict[str, float]:
    """The mean distances from Eq. 7 and from lagged PC, and how far Eq. 7 moves the state."""
    totals = np.zeros(len(MEASURES))
    with dpc.compile(NETWORK.format(n=n, a=a, priming=priming), target, passes=passes) as model:
        model.set_weights(draw_weights(np.random.default_rng(0)))
        for x, y in trials(model.engine, count):
            ours = model.relax(x, y).states["hidden"]
            weights = {name: w.astype(np.float64) for name, w in model.weights.items()}
            oracle = FloatNetwork(model.network, weights)
            primed = oracle.forward(x.astype(np.float64))
            eq7, lagged = (oracle.relax(primed, y, rule)[0]["hidden"] for rule in MEASURES[:2])
            totals += np.abs([ours - eq7, ours - lagged, primed["hidden"] - eq7]).mean(axis=(1, 2))
    return dict(zip(MEASURES, (totals / count).tolist(), strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--trials", type=int, default=300)
    parser.add_argument("--target", default="numba")
    parser.add_argument("--passes")
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    rest = (arguments.trials, arguments.target, arguments.passes)
    results = {}
    for priming in PRIMINGS:
        cells = {n: [measure(n, a, priming, *rest) for a in DECAYS] for n in PAPER}
        results[priming] = cells | {FINEST: [measure(FINEST, 1.0, priming, *rest)]}
        if not arguments.json:
            print(describe(priming, results[priming]), flush=True)
    if arguments.json:
        print(json.dumps(results))


def describe(priming: str, cells: dict[int, list[dict[str, float]]]) -> str:
    lines = [f"{priming} priming: distance from Eq. 7, ours (the paper's). * is worse", ""]
    lines += ["| n | " + " | ".join(f"a = {a:g}" for a in DECAYS) + " |", "|---" * 5 + "|"]
    for n, row in PAPER.items():
        pairs = zip((cell["eq7"] for cell in cells[n]), row, strict=True)
        texts = (f"{ours:.4f} ({paper:.4f}){'*' * (ours > paper)}" for ours, paper in pairs)
        lines.append(f"| {n} | {' | '.join(texts)} |")
    finest = cells[FINEST][0]
    lines += [
        "",
        f"n = {FINEST}: {finest['eq7']:.1e} from Eq. 7, {finest['lagged']:.1e} from lagged PC",
        f"With no relaxation at all, the distance would be {finest['moved']:.4f}",
        "",
    ]
    return "\n".join(lines)


if __name__ == "__main__":
    main()
