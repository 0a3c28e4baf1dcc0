"""Test accuracy after the last epoch, and bits sent, for each seed.

    python benchmarks/accuracy.py --data DIR NET.dpc … [--seeds 0 1 2]
    python benchmarks/accuracy.py --data DIR 400 400,200       dense networks with default settings

Bits are for each neuron outside the input, over the last epoch. To count as the paper does, this
keeps the error units that `remove-dead-units` would drop, which changes no weight.
"""

import argparse
import statistics

from speed.cases import chain

import diffpc_compiler as dpc
from diffpc_compiler.data import load


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("networks", nargs="+")
    parser.add_argument("--data", required=True)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--set", action="append", default=[])
    options = parser.parse_args()
    data = load(options.data)
    assert data.train
    assert data.test
    for name in options.networks:
        source = name if name.endswith(".dpc") else chain(*map(int, name.split(",")))
        accuracies = []
        for seed in options.seeds:
            model = dpc.compile(source, seed=seed, set=options.set, passes="-remove-dead-units")
            traffic = model.fit(data.train.x, data.train.y, progress=False)[-1].traffic
            accuracies.append(model.evaluate(data.test.x, data.test.y).accuracy or 0)
            bits = ", ".join(f"{b:.3g} {kind}" for kind, b in traffic.bits_per_neuron.items())
            print(f"{name}, seed {seed}: {accuracies[-1]:.2%}; bits: {bits}", flush=True)
        print(f"{name}, mean: {statistics.mean(accuracies):.2%}", flush=True)


if __name__ == "__main__":
    main()
