"""Float relaxation under fixed predictions, at a cost that does not depend on the cycles.

The hidden errors then follow ε ← (1 − γ) · ε + γ · (N · ε + b), where N carries an error one
connection down and b is the output's pull. After T cycles, with K ~ Binomial(T, γ),

    ε = Σ_k N^k · (P(K = k) · ε_0 + P(K > k) · b).

The sum ends at the network's depth. As P(K > k) nears 1, ε becomes backprop's Σ N^k · b.
"""

from functools import lru_cache
from math import comb
from typing import Any

from numpy.typing import NDArray

from diffpc_compiler.equivalence.float_pc import Arrays, FloatNetwork, Rule


def fixed_errors(
    network: FloatNetwork, primed: Arrays, y: NDArray[Any], rule: Rule, start: Arrays
) -> Arrays:
    """The errors that `FloatNetwork.relax` ends with, if the hidden ones begin as `start`.

    All layers must have one γ.
    """
    graph = network.network
    cycles, gamma = graph.relaxation.cycles, max(graph.relaxation.gammas.values(), default=1)
    lag = int(rule == "lagged")  # no feedback arrives in its first cycle
    first = {name: x - primed[name] for name, x in network.clamped(primed, y).items()}
    first |= {each.name: 0 * primed[each.name] for each in graph.layers if each.role == "passive"}
    errors: Arrays = {}
    for hops in reversed(range(graph.depth - 1)):  # Horner's rule
        exactly, beyond = chances(cycles - lag, gamma, hops)
        above, errors = errors | {name: beyond * error for name, error in first.items()}, {}
        for layer in graph.hidden:
            if graph.depths[layer.name] > hops:  # or it would leave the hidden layers
                errors[layer.name] = network.feedback(layer, primed, above)
                if layer.name in start:
                    errors[layer.name] += exactly * (1 - gamma) ** lag * start[layer.name]
    return errors | first


@lru_cache
def chances(cycles: int, gamma: float, hops: int) -> tuple[float, float]:
    """P(K = hops) and P(K > hops)."""
    masses = [
        comb(cycles, k) * gamma**k * (1 - gamma) ** max(cycles - k, 0) for k in range(hops + 1)
    ]
    return masses[-1], max(0.0, 1 - sum(masses))
