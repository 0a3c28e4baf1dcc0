"""Generative networks on MNIST, in spikes and in float PC: recall, completion, noise, and drawing.

python benchmarks/generative.py --mnist DIR [--validate] [--figure docs/figures/generative.png]

Each network is the example of its name, as it stands. Errors are mean squares of pixels in [0, 1],
with nothing clipped. With --validate, the last 10,000 training images stand in for the test set.
"""

import argparse
import statistics
from pathlib import Path

import loky
import numpy as np

import diffpc_compiler as dpc
from diffpc_compiler.data import Samples, load
from diffpc_compiler.report.pictures import as_png

EXAMPLES = Path(__file__).parents[1] / "examples"
STORED, NOISE, RECALLED, SHOWN = 50, 0.3, 0.005, 10
TOP = np.arange(784) < 392
JUDGE = "input image: 784\nlayer h = relu(dense(image, 400))\noutput label = dense(h, 10)"
"""A classifier of its own, which says what each drawing shows."""


def memory(model: dpc.Model, train: Samples, test: Samples) -> tuple[dict, list]:
    stored = train.x[:STORED]
    model.fit(None, stored)
    found = model.infer({"image": stored}, known={"image": TOP}).states["image"]
    errors = np.square(found - stored)[:, ~TOP].mean(axis=1)
    return {f"recalled, of {STORED}": (errors < RECALLED).sum(), "worst error": errors.max()}, []


def generative(model: dpc.Model, train: Samples, test: Samples) -> tuple[dict, list]:
    model.fit(None, train.x)
    found = model.infer({"image": test.x}, known={"image": TOP}).states["image"]
    noisy = test.x + np.random.default_rng(0).normal(0, NOISE, test.x.shape)
    clean = model.infer({"image": noisy}).predictions["image"]
    figures = {
        "hidden half": np.square(found - test.x)[:, ~TOP].mean(),
        "the mean image's": np.square(train.x.mean(axis=0) - test.x)[:, ~TOP].mean(),
        "denoised": np.square(clean - test.x).mean(),
    }
    return figures, [np.where(TOP, test.x, np.nan), found, noisy, clean]


def classify_and_draw(model: dpc.Model, train: Samples, test: Samples) -> tuple[dict, list]:
    model.fit(train.x, {"label": train.y, "drawing": train.x})
    drawn = model.infer({"label": np.arange(10)}).states["drawing"]
    (judge := dpc.compile(JUDGE)).fit(train.x, train.y, epochs=2)
    figures = {
        "accuracy, %": 100 * (model.predict(test.x)["label"].argmax(axis=1) == test.y).mean(),
        "drawings recognised": judge.evaluate(drawn.clip(0, 1), np.arange(10)).correct,
    }
    return figures, [drawn]


TASKS = {task.__name__: task for task in (memory, generative, classify_and_draw)}


def run(name: str, target: str, seed: int, options: argparse.Namespace) -> tuple[dict, list]:
    data = load(options.mnist)
    train, test = (
        Samples(p.x.reshape(-1, 784) / np.float32(255), p.y) for p in (data.train, data.test)
    )
    if options.validate:
        train, test = (Samples(train.x[at], train.y[at]) for at in (np.s_[:50_000], np.s_[50_000:]))
    figures, pictures = TASKS[name](
        dpc.compile(EXAMPLES / f"{name}.dpc", target, seed=seed), train, test
    )
    return figures, [rows[:SHOWN] for rows in pictures]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--mnist", default="mnist", metavar="DATA")
    parser.add_argument("--only", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--targets", nargs="+", default=["numba", "float"])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--validate", action="store_true", help="never read the test set")
    parser.add_argument("--jobs", type=int, default=loky.cpu_count())
    parser.add_argument("--figure", type=Path, help="pictures from the first target and seed")
    options, pictures = parser.parse_args(), []
    one_thread = dict.fromkeys(("NUMBA_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
    with loky.ProcessPoolExecutor(options.jobs, env=one_thread) as pool:
        jobs = {
            (name, target): [pool.submit(run, name, target, s, options) for s in options.seeds]
            for target in options.targets
            for name in options.only
        }
        for (name, target), futures in jobs.items():
            runs = [future.result()[0] for future in futures]
            pictures += futures[0].result()[1] if target == options.targets[0] else []
            for key in runs[0]:
                values = [float(each[key]) for each in runs]
                seeds = ", ".join(f"{value:.4g}" for value in values)
                print(
                    f"| {name} | {target} | {key} | {statistics.mean(values):.4g} ({seeds}) |",
                    flush=True,
                )
    if options.figure:
        layer = dpc.compile(EXAMPLES / "generative.dpc", "float").network.output
        options.figure.write_bytes(as_png(layer, pictures, (0, 1)))


if __name__ == "__main__":
    main()
