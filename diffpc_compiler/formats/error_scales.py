"""How much smaller than the output's error each layer's error is expected to be.

Errors shrink on their way down. Under one threshold for all, hidden errors would never fire
and the layers below would not learn, so each error unit gets a scale of its own.
"""

import math
from collections.abc import Mapping

from diffpc_compiler.formats.weights import WeightScale
from diffpc_compiler.network import Connection, Network

SMALLEST = 20
"""No automatic scale is below 2**-SMALLEST."""


def backward_gain(connection: Connection, weights: WeightScale) -> float:
    """What the connection's transpose does to the size of a random vector."""
    return math.sqrt(connection.fan_out) * weights.rms / connection.divisor


def expected_errors(network: Network, scales: Mapping[Connection, WeightScale]) -> dict[str, float]:
    """Each layer's error after relaxation, if the output's stays at |β|, the size of the nudge.

    This is relaxation with a scalar for each layer: e += γ · (feedback − e). Feedback along
    different connections is independent, so its squares add, and a rectifier passes half of them.
    """
    schedule, hidden = network.settings.schedule, network.hidden
    gains = {
        layer.name: [(c.target, backward_gain(c, scales[c])) for c in network.out_of(layer.name)]
        for layer in hidden
    }
    nudge = abs(network.settings.infer.nudge)
    errors = dict.fromkeys(gains, 0.0) | {layer.name: nudge for layer in network.outputs}
    for _ in range(schedule.cycles - 1):
        above = dict(errors)
        for layer in hidden:
            square = sum(g * above[name] * g * above[name] for name, g in gains[layer.name])
            feedback = math.sqrt(square * layer.activation.passed)
            errors[layer.name] += network.gamma(layer) * (feedback - above[layer.name])
    return errors


def exponent_of(scale: float) -> int:
    """The k for which 2**-k is nearest to the scale."""
    return 1 - math.frexp(scale * math.sqrt(2))[1]


def automatic_exponent(expected: float) -> int:
    return min(exponent_of(expected), SMALLEST) if 0 < expected < 1 else 0
