"""Two new digits from five samples each, learnt locally over a frozen convolutional base.

python benchmarks/adapting.py --data mnist [--sweep] [--no-lava] [--models DIR]

A base learns the digits 0 to 7 from the first 50,000 training images, and the samples of 8 and 9
are drawn from those too. `--sweep` scores other draws on the last 10,000, and is where settings
are chosen. Without it, each seed has one draw, which is scored on the test images. Every
target starts from the base that `numba` trained, so only the adapting differs.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

import diffpc_compiler as dpc
from diffpc_compiler.data import Samples, load

EXAMPLES = Path(__file__).parents[1] / "examples"
SEEDS, TARGETS = (0, 1, 2), ("numba", "float")
OLD, SHOTS, TRAINING = 8, 5, 50_000
RATES, DRAWS = (0.0003, 0.0005, 0.001, 0.002, 0.003, 0.02), 5
WAYS = {
    "The example": (False, {}),
    "The example, rehearsing": (True, {}),
    "A bare `learn local`": (False, {"learn": "local"}),
    "A bare `learn local`, rehearsing": (True, {"learn": "local"}),
}
"""Whether each also learns from five samples of every old digit, and what it sets."""


def base(train: Samples, seed: int, folder: Path) -> Path:
    path, is_old = folder / f"base-{seed}.safetensors", train.y < OLD
    if not path.exists():
        model = dpc.compile(EXAMPLES / "mnist_base.dpc", seed=seed)
        model.fit(train.x[is_old], train.y[is_old], progress=False)
        model.save(path)
    return path


def shots(train: Samples, draw: list[int], *, rehearse: bool) -> Samples:
    """The new digits' samples are the same with rehearsal as without."""
    random = np.random.default_rng(draw)
    rows = np.array([random.choice(np.flatnonzero(train.y == k), SHOTS, False) for k in range(10)])
    rows = rows[0 if rehearse else OLD :].ravel()
    return Samples(train.x[rows], train.y[rows])


def grown(path: Path, target: str, seed: int, settings: dict[str, object]) -> dpc.Model:
    return dpc.compile(EXAMPLES / "mnist_adapt.dpc", target, seed=seed, weights=path, set=settings)


def adapted(model: dpc.Model, samples: Samples) -> dpc.Model:
    with model:
        model.fit(samples.x, samples.y, progress=False, check=False)
    return model


def accuracies(model: dpc.Model, test: Samples) -> tuple[float, float]:
    """On the new digits and the old, in per cent. Every answer is chosen among all ten."""
    is_right = model.predict(test.x).argmax(axis=1) == test.y
    return 100 * is_right[test.y >= OLD].mean(), 100 * is_right[test.y < OLD].mean()


def sweep(train: Samples, held_out: Samples, folder: Path) -> None:
    print("| `lr` | New, % | Least | Old, % | Least |\n|---|---|---|---|---|")
    for rate in RATES:
        found = []
        for seed in SEEDS:
            path = base(train, seed, folder)
            for draw in range(1, DRAWS + 1):
                model = grown(path, "numba", seed, {"learn.lr": rate})
                samples = shots(train, [seed, draw], rehearse=False)
                found.append(accuracies(adapted(model, samples), held_out))
        cells = (f"{each.mean():.1f} | {each.min():.1f}" for each in np.transpose(found))
        print(f"| {rate:g} | {' | '.join(cells)} |", flush=True)


def table(train: Samples, test: Samples, folder: Path) -> None:
    def show(way: str, target: str, models: list[dpc.Model]) -> None:
        found = np.transpose([accuracies(model, test) for model in models])
        cells = (f"{each.mean():.1f} ({', '.join(f'{v:.1f}' for v in each)})" for each in found)
        print(f"| {way} | `{target}` | {' | '.join(cells)} |", flush=True)

    print("| | Target | New, % | Old, % |\n|---|---|---|---|")
    paths = {seed: base(train, seed, folder) for seed in SEEDS}
    for target in TARGETS:
        show("Before adapting", target, [grown(p, target, s, {}) for s, p in paths.items()])
        for way, (rehearse, settings) in WAYS.items():
            models = [
                adapted(grown(p, target, s, settings), shots(train, [s, 0], rehearse=rehearse))
                for s, p in paths.items()
            ]
            show(way, target, models)


def compare_with_lava(train: Samples, folder: Path) -> bool:
    """Whether it ends with the same stored integers, of which spikes see only the top bits."""
    agrees = True
    for seed in SEEDS:
        path, samples = base(train, seed, folder), shots(train, [seed, 0], rehearse=False)
        ours, lava = (
            adapted(grown(path, target, seed, {}), samples).setup.parameters
            for target in ("numba", "loihi2")
        )
        differing = sum(np.count_nonzero(ours[name] != lava[name]) for name in ours)
        count = sum(values.size for values in ours.values())
        print(f"seed {seed}: {differing} of {count:,} weights differ on loihi2", flush=True)
        agrees &= not differing
    return agrees


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="mnist")
    parser.add_argument("--sweep", action="store_true")
    parser.add_argument("--no-lava", action="store_true")
    parser.add_argument("--models", type=Path, help="Keep the bases here, and use them again.")
    options = parser.parse_args()
    data = load(options.data)
    x, y = data.train.x, data.train.y
    train, held_out = Samples(x[:TRAINING], y[:TRAINING]), Samples(x[TRAINING:], y[TRAINING:])
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.models or Path(scratch)
        if options.sweep:
            sweep(train, held_out, folder)
            return
        table(train, data.test, folder)
        if not (options.no_lava or compare_with_lava(train, folder)):
            raise SystemExit(1)


if __name__ == "__main__":
    main()
