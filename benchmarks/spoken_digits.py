"""Spoken digits, by frame and by recording, with and without delays, in spikes and in float PC.

python benchmarks/spoken_digits.py --speech FILE [--validate]

With --validate, a sixth of the training recordings stand in for the test set.
"""

import argparse
import statistics
from pathlib import Path

import diffpc_compiler as dpc
from diffpc_compiler.data import load_for, split

LAYERS = "input bands: [32]\nprepare standardize\noutput digit = softmax(dense(words, 10))\n"
NETWORKS = {
    "spoken_digits.dpc": Path(__file__).parents[1] / "examples" / "spoken_digits.dpc",
    "one recurrent layer": LAYERS
    + "layer words = relu(dense(bands, 256) + dense(delay(words), 256))",
    "no memory": LAYERS
    + "layer sounds = relu(dense(bands, 256))\nlayer words = relu(dense(sounds, 256))",
}


def accuracies(model: dpc.Model, options: argparse.Namespace) -> list[float]:
    """By frame, and by recording."""
    data = load_for(model, options.speech)
    train, test = split(data.train, 1 / 6, 0) if options.validate else (data.train, data.test)
    model.fit(train.x, train.y, sequence=train.sequence, progress=False)
    scores = (
        model.evaluate(test.x, test.y, sequence=test.sequence, per_sequence=w)
        for w in (False, True)
    )
    return [100 * score.accuracy for score in scores]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--speech", default="fsdd.npz", metavar="FILE")
    parser.add_argument("--only", nargs="+", choices=NETWORKS, default=list(NETWORKS))
    parser.add_argument("--targets", nargs="+", default=["numba", "float"])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--validate", action="store_true", help="never read the test set")
    options = parser.parse_args()
    print("| Network | Target | Frames, % | Recordings, % |\n|---|---|---|---|")
    for name in options.only:
        for target in options.targets:
            runs = [
                accuracies(dpc.compile(NETWORKS[name], target, seed=s), options)
                for s in options.seeds
            ]
            cells = (
                f"{statistics.mean(each):.2f} ({', '.join(f'{value:.2f}' for value in each)})"
                for each in zip(*runs, strict=True)
            )
            print(f"| {name} | {target} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
