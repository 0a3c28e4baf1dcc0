"""The DiffPC paper's tables, from `examples/`, with float PC and backprop beside each row.

    python benchmarks/tables.py --mnist DIR --fashion DIR [--figure tables.png]

Each rule trains the same file, and is scored on the test set after its last epoch. Finished runs
are kept in `--runs`, under the network's text, so the command can be stopped and run again.
"""

import argparse
import hashlib
import json
import statistics
from pathlib import Path
from typing import Any, NamedTuple

from matplotlib.figure import Figure
from speed.cases import EXAMPLES

import diffpc_compiler as dpc
from diffpc_compiler.data import load
from diffpc_compiler.frontend import format_network, read_network
from diffpc_compiler.network import Network
from diffpc_compiler.support.files import write_atomically


class Row(NamedTuple):
    """An example, and what the paper reports for its network."""

    example: str
    data: str
    accuracy: float
    bits: float | None = None
    ticks: int | None = None

    @property
    def network(self) -> Network:
        return read_network(EXAMPLES / f"{self.example}.dpc")

    @property
    def our_ticks(self) -> int:
        return self.network.settings.schedule.n * self.network.settings.schedule.cycles


ROWS = [
    Row("mnist_s", "mnist", 98.3, 0.08, 75),
    Row("mnist_l", "mnist", 99.3, 0.18, 120),
    Row("fashion_s", "fashion", 89.2),
    Row("fashion_m", "fashion", 89.6),
    Row("paper_literal", "mnist", 98.3, 0.08, 75),
]
RULES: dict[str, dict[str, Any]] = {
    # The paper counts the error units that no layer hears. Keeping them changes no weight.
    "DiffPC": {"target": "numba", "passes": "-remove-dead-units"},
    "float PC": {"target": "float"},
    "backprop": {"target": "float", "rule": "backprop"},
}
Runs = dict[Row, dict[str, list[dict[str, float]]]]


def run(row: Row, rule: str, seed: int, data: str, kept: Path) -> dict[str, float]:
    digest = hashlib.sha256(format_network(row.network).encode()).hexdigest()[:12]
    if not (path := kept / f"{row.example} {digest} {rule} {seed}.json").exists():
        dataset, model = load(data), dpc.compile(row.network, seed=seed, **RULES[rule])
        history = model.fit(dataset.train.x, dataset.train.y)
        accuracy = 100 * model.evaluate(dataset.test.x, dataset.test.y).accuracy
        figures = {"accuracy": accuracy, **history[-1].traffic.bits_per_neuron}
        write_atomically(path, json.dumps(figures).encode())
    return json.loads(path.read_text())


def mean(runs: list[dict[str, float]], key: str) -> float:
    return statistics.mean(each[key] for each in runs)


def print_tables(results: Runs, rules: list[str]) -> None:
    def table(*lines: list[object]) -> None:
        for cells in (lines[0], ["---"] * len(lines[0]), *lines[1:]):
            print(f"| {' | '.join('' if cell is None else str(cell) for cell in cells)} |")
        print()

    accuracies, traffic = [], []
    for row, runs in results.items():
        name, sizes = f"`{row.example}`", "-".join(str(each.size) for each in row.network.layers)
        seeds = (", ".join(f"{run['accuracy']:.2f}" for run in runs[rule]) for rule in rules)
        means = (f"{mean(runs[rule], 'accuracy'):.2f}" for rule in rules)
        accuracies.append([name, sizes, row.accuracy, *map("{} ({})".format, means, seeds)])
        if spiking := runs.get("DiffPC"):
            error, *others = (mean(spiking, kind) for kind in ("error", "activity", "priming"))
            bits = (f"{value:.3g}" for value in (error, *others, error + sum(others)))
            traffic.append([name, row.ticks, row.our_ticks, row.bits, *bits])
    table(["Example", "Network", "The paper", *rules], *accuracies)
    kinds = ["Error bits", "Activity bits", "Priming bits", "All bits"]
    table(["Example", "Paper's ticks", "Ticks", "Paper's error bits", *kinds], *traffic)


def draw(results: Runs, path: Path) -> None:
    figure = Figure(figsize=(11, 3.2), layout="constrained")
    errors, bits, ticks = figure.subplots(1, 3, sharey=True, width_ratios=(2, 1, 1))
    for place, (row, runs) in enumerate(results.items()):
        ours = mean(runs["DiffPC"], "error") if "DiffPC" in runs else None
        bars = {"the paper": (100 - row.accuracy, row.bits, row.ticks)}
        bars |= {rule: (100 - mean(each, "accuracy"), None, None) for rule, each in runs.items()}
        bars |= {"DiffPC": (bars["DiffPC"][0], ours, row.our_ticks)} if ours is not None else {}
        for k, (name, values) in enumerate(bars.items()):
            for axes, value in zip((errors, bits, ticks), values, strict=True):
                if value is not None:
                    style = {"color": f"C{k - 1}" if k else "0.6", "label": None if place else name}
                    bar = axes.barh(place + 0.2 * (k - 1.5), value, 0.2, **style)
                    axes.bar_label(bar, fmt="%.3g", fontsize=7, padding=2)
    errors.set(yticks=range(len(results)), yticklabels=[row.example for row in results])
    errors.invert_yaxis()
    errors.legend(frameon=False)
    labels = "Test error, %", "Error bits a neuron", "Ticks of relaxation"
    for axes, label in zip((errors, bits, ticks), labels, strict=True):
        axes.set(xlabel=label, xmargin=0.15)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--mnist", default="mnist")
    parser.add_argument("--fashion", default="fashion-mnist")
    parser.add_argument("--examples", nargs="+", default=[row.example for row in ROWS])
    parser.add_argument("--rules", nargs="+", choices=RULES, default=list(RULES))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--runs", type=Path, default=Path("build/tables"))
    parser.add_argument("--figure", type=Path, default=Path("build/tables.png"))
    options = parser.parse_args()
    options.runs.mkdir(parents=True, exist_ok=True)
    results: Runs = {
        row: {
            rule: [
                run(row, rule, s, getattr(options, row.data), options.runs) for s in options.seeds
            ]
            for rule in options.rules
        }
        for row in ROWS
        if row.example in options.examples
    }
    print_tables(results, options.rules)
    draw(results, options.figure)


if __name__ == "__main__":
    main()
