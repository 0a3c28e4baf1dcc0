"""The energy's curvature in each layer, by power iteration.

Weights and vectors are rounded to whole numbers, whose sums are exact in any order. So every CPU
finds the same curvature, and makes the same choices from it.
"""

import math
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from diffpc_compiler.formats import Sizes
from diffpc_compiler.network import Layer, Network, Relaxation
from diffpc_compiler.network.relaxation import plan_relaxation

ROUNDS = 6
"""These find a dominant eigenvalue closely, and that of random weights to within a fifth."""
BITS = 10


def choose_relaxation(
    network: Network,
    parameters: Mapping[str, NDArray[np.float32]],
    sizes: Mapping[str, Sizes],
    n: int | None = None,
) -> Relaxation:
    strains = {
        layer.name: own.error * layer.activation.steepest / own.activity
        for layer in network.hidden
        if (own := sizes.get(layer.name)) and own.activity
    }
    return plan_relaxation(
        network, network.settings, partial(curvature, network, parameters), strains, n
    )


def curvature(
    network: Network,
    parameters: Mapping[str, NDArray[np.float32]],
    layer: Layer,
    precisions: Mapping[str, float],
) -> float:
    """The greatest eigenvalue of Σ π · JᵀJ, where J is how a prediction above depends on x."""
    x = whole(np.random.default_rng(0).random((1, layer.size)) - 0.5)[0]
    maps = []
    for c in network.above(layer.name):
        weight, step = whole(c.part(parameters)) if c.weight else (None, 1.0)
        maps.append((c, weight, step / c.divisor, c.choose(x)))
    greatest = 0.0
    for _ in range(ROUNDS):
        above = {name: np.zeros((1, network.layer(name).size)) for name in precisions}
        for c, weight, step, winners in maps:
            above[c.target][:, c.neurons] += c.forward(weight, x, winners) * step
        sent, back = {name: whole(drive) for name, drive in above.items()}, np.zeros_like(x)
        for c, weight, step, winners in maps:
            error, unit = sent[c.target]
            back += c.transpose(weight, error, winners) * (step * unit * precisions[c.target])
        before, (x, unit) = np.square(x).sum(), whole(back)
        greatest = unit * math.sqrt(np.square(x).sum() / (before or 1))
    return greatest * layer.activation.steepest**2 / (1 - layer.dropout)


def whole(values: NDArray[Any]) -> tuple[NDArray[np.float64], float]:
    """Whole numbers of up to `BITS` bits, and the power of two that each unit stands for."""
    exponent = math.frexp(max(values.max(), -values.min()))[1] - BITS
    scaled = np.multiply(values, 2.0**-exponent, dtype=np.float64)
    return np.rint(scaled, out=scaled), 2.0**exponent
