"""The passes that ship, on 784-400-10 and MNIST.

    python benchmarks/passes.py --mnist DIR

Each is at its defaults unless it shows options. Synaptic operations are those of one iteration.
"""

import argparse
from pathlib import Path

from runs import accuracies, add_options, jobs_of, mean, print_table, run_all

from diffpc_compiler.frontend import parse_network, read_network

PLAIN = "input x: [28, 28]\nlayer h = relu(dense(x, 400))\noutput y = dense(h, 10)"
EXAMPLE = Path(__file__).parents[1] / "examples/mnist_s.dpc"
BOTH = ["", "+feedback-alignment", "+magnitude-pruning"]
OTHERS = [
    "+feedback-alignment(learnt=true)",
    "+homeostatic-thresholds",
    "+stochastic-firing",
    "+hardware-faults(lost_spikes=0.1)",
    "+hardware-faults(dead_neurons=0.2)",
    "+hardware-faults(weight_noise=0.3)",
]


def main() -> None:
    add_options(parser := argparse.ArgumentParser(description=__doc__.splitlines()[0]))
    options = parser.parse_args()
    networks = {"three lines": parse_network(PLAIN), "mnist_s": read_network(EXAMPLE)}
    rows = [("three lines", step) for step in BOTH + OTHERS] + [("mnist_s", step) for step in BOTH]
    rows = [row for row in rows if not options.only or set(row) & set(options.only)]
    groups = [jobs_of(networks[name], "mnist", "DiffPC", options, p or None) for name, p in rows]
    print_table(
        ["Network", "Pass", "Accuracy", "Synaptic operations"],
        [
            [name, step and f"`{step}`", accuracies(runs), f"{mean(runs, 'operations'):,.0f}"]
            for (name, step), runs in zip(rows, run_all(groups, options), strict=True)
        ],
    )


if __name__ == "__main__":
    main()
