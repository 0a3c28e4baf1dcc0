"""The examples' accuracy and traffic, beside the DiffPC paper's.

    python benchmarks/tables.py --mnist DIR --fashion DIR --cifar DIR [--only mnist_s]

Bits are for each neuron over the last epoch. Only a network with the paper's one threshold stands
beside the paper's bits, and it is counted as there, with the error units that no layer hears.
"""

import argparse
from typing import NamedTuple

from runs import Job, accuracies, add_options, jobs_of, mean, print_table, run_all
from speed.cases import EXAMPLES

from diffpc_compiler.frontend import read_network


class Row(NamedTuple):
    """An example, and what the paper reports for its network."""

    example: str
    data: str
    accuracy: float | None = None
    bits: float | None = None
    has_backprop: bool = False
    """Whether it also runs under float backprop, which would take hours for the long ones."""

    def jobs(self, rule: str, options: argparse.Namespace) -> list[Job]:
        network = read_network(EXAMPLES / f"{self.example}.dpc")
        jobs = jobs_of(
            network, self.data, rule, options, "-remove-dead-units" if self.bits else None
        )
        return jobs if rule == "DiffPC" or self.has_backprop else []


ROWS = [
    Row("mnist_s", "mnist", 98.3, has_backprop=True),
    Row("mnist_l", "mnist", 99.3),
    Row("fashion_s", "fashion", 89.2, has_backprop=True),
    Row("fashion_m", "fashion", 89.6, has_backprop=True),
    Row("cifar_efficient", "cifar", 65.6),
    Row("paper_literal", "mnist", 98.3, 0.08),
    Row("cifar_long", "cifar", 65.6, 1.9),
    Row("mupc", "mnist"),
    Row("residual", "mnist"),
    Row("mnist_local", "mnist"),
    Row("fashion_cnn", "fashion"),
]


def main() -> None:
    add_options(parser := argparse.ArgumentParser(description=__doc__.splitlines()[0]))
    options = parser.parse_args()
    rows = [row for row in ROWS if not options.only or row.example in options.only]
    groups = [row.jobs(rule, options) for row in rows for rule in ("DiffPC", "backprop")]
    runs, scores, traffic = iter(run_all(groups, options)), [], []
    for row in rows:
        name, ours, backprop = f"`{row.example}`", next(runs), next(runs)
        scores.append(
            [name, row.accuracy, accuracies(ours), accuracies(backprop) if backprop else None]
        )
        bits = (f"{mean(ours, kind):.3g}" for kind in ("priming", "activity", "error"))
        work = (f"{mean(ours, kind):,.0f}" for kind in ("ticks", "operations"))
        traffic.append([name, *bits, row.bits, *work])
    print_table(["Example", "The paper", "DiffPC", "Backprop"], scores)
    kinds = ["Priming bits", "Activity bits", "Error bits", "The paper's error bits"]
    print_table(["Example", *kinds, "Ticks", "Synaptic operations"], traffic)


if __name__ == "__main__":
    main()
