"""The scale of each layer's thresholds, from how large its activity and its errors are.

Under one threshold for all, the small errors of low layers would never fire, and faint activity
would round to nothing. Sizes are measured where they can be, and otherwise worked out from the
weights.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from diffpc_compiler.formats import Sizes
from diffpc_compiler.formats.centring import may_drift
from diffpc_compiler.formats.weights import WeightScale
from diffpc_compiler.network import Connection, Layer, Network
from diffpc_compiler.network.relaxation import LEAST_MOVE, scalar_errors
from diffpc_compiler.network.settings import MAX_TICKS

SMALLEST, SMALLEST_WITH_NOISE = 60, 20
"""No automatic scale is below 2**-SMALLEST, or the other if relaxation does not start at rest."""
ACTIVITY_LEVELS, ERROR_LEVELS = 16, 16
"""The steps into which thresholds divide a typical value, times √(hidden layers on a path)."""
LATENT_LEVELS = 8, 4
"""The same for learning with latents, whose many cycles average rounding out. Its layers move far,
so finer steps would cost twice the spikes."""
LEAST_VARYING = 1 / 256
"""Activity counts by how it varies, but as at least this share of its size: inputs may be alike."""
PEAK = 2
"""The greatest error is this many first thresholds, which is what one cycle can send."""
LAYERS_A_TICK = 12
"""Spikes fall short of an error and never overshoot it, so along a deep path the losses add up."""
AGAINST_DRIFT = 3
"""The ticks that a softmax needs if it `may_drift`."""
FEWEST_TICKS, MOST_TICKS = 4, 12
"""The bounds of an automatic n where m is 0."""


def sizes_of(network: Network, layer: Layer, states: NDArray[Any], errors: NDArray[Any]) -> Sizes:
    """From `[N, size]` real values. Two digits are kept, so that no CPU's rounding shows."""
    shown, errors = layer.activation.value(states), errors / network.update_gains[layer.name]
    is_alone = len(shown) <= 2  # one sample and its blend, which show no variation
    varying = np.square(shown if is_alone else shown - shown.mean(axis=0)).sum()
    varying = max(varying, np.square(LEAST_VARYING * shown).sum())
    sizes = (
        math.sqrt(varying / max(1, np.count_nonzero(shown))),
        np.abs(states).max(),
        math.sqrt(np.square(errors).sum() / max(1, np.count_nonzero(errors))),
        np.abs(errors).max(),
    )
    return Sizes(*(float(f"{size:.2g}") for size in sizes))


def ticks(network: Network, sizes: Mapping[str, Sizes]) -> int:
    """The n that spans each error from its peak down to a step of its typical size."""
    senders = {c.target for layer in network.hidden for c in network.above(layer.name)}
    heard = [sizes[name] for name in senders if name in sizes and sizes[name].error]
    ratio = max((each.peak_error / each.error for each in heard), default=4)
    n = 1 + exponent_of(PEAK / (ratio * _levels(network)[1]))
    n += AGAINST_DRIFT * may_drift(network) + max(0, network.depth - 2) // LAYERS_A_TICK
    n = min(max(n, FEWEST_TICKS), MOST_TICKS) + network.settings.schedule.m
    return min(max(n, 1), MAX_TICKS)


def activity_grid(network: Network, layer: Layer, sizes: Mapping[str, Sizes]) -> int:
    """The k for which 2**-k resolves the layer's activity and, if it can, its moves."""
    activation, own = layer.activation, sizes.get(layer.name)
    typical = (own and own.activity) or min(activation.steepest, activation.bounds[1] or 1) / 2
    step = typical / _levels(network)[0]
    if own and network.settings.infer.predictions == "live":
        move = abs(network.update_gains[layer.name]) * own.error * network.unweighted(layer.name)
        move *= activation.steepest / 2
        step = min(step, move) if move >= typical * LEAST_MOVE else step
    return exponent_of(step)


def backward_gain(connection: Connection, weights: WeightScale) -> float:
    """What the connection's transpose does to the size of a random vector."""
    return math.sqrt(connection.fan_out) * weights.rms / connection.divisor


def expected_errors(
    network: Network, scales: Mapping[Connection, WeightScale], sizes: Mapping[str, Sizes]
) -> dict[str, float]:
    """Each layer's error after relaxation, if the output's is as large as a wrong answer's.

    Feedback along different connections is independent, so its squares add. A rectifier passes
    half of them, but along a skip the same neurons stay active.
    """
    gains = {
        layer.name: [
            (
                c.target,
                backward_gain(c, scales[c]) ** 2
                * (layer.activation.passed if c.weight or c.pool else 1),
            )
            for c in network.above(layer.name)
        ]
        for layer in network.hidden
    }

    def feedback(layer: Layer, above: Mapping[str, float]) -> float:
        return math.sqrt(sum(gain * above[name] * above[name] for name, gain in gains[layer.name]))

    nudge = abs(network.settings.infer.nudge)
    modelled = scalar_errors(network, network.relaxation, feedback)
    errors, corrections = {}, {}
    for layer in reversed(network.predicted):
        name, model = layer.name, modelled[layer.name]
        if model and name in sizes and sizes[name].peak_error:
            corrections[name] = (
                abs(network.update_gains[name]) * sizes[name].peak_error / PEAK / model
            )
        else:  # a layer that heard nothing is as far from the model as those above it
            above = network.above(name) if layer.role == "hidden" else []
            corrections[name] = max((corrections[c.target] for c in above), default=nudge)
        errors[name] = model * corrections[name]
    return errors


def exponent_of(scale: float) -> int:
    """The k for which 2**-k is nearest to the scale."""
    return 1 - math.frexp(scale * math.sqrt(2))[1]


def automatic_exponent(network: Network, expected: float, *, is_measured: bool) -> int:
    """Only a measured error is believed to be above 1."""
    smallest = SMALLEST if network.starts_at_rest else SMALLEST_WITH_NOISE
    is_believed = expected > 0 and (is_measured or expected < 1)
    return min(exponent_of(expected), smallest) if is_believed else 0


def _levels(network: Network) -> tuple[float, float]:
    """For activity and for errors. Each hidden layer on a path rounds, and the squares add."""
    is_coarse = network.has_latents and not network.holds_neurons
    activity, error = LATENT_LEVELS if is_coarse else (ACTIVITY_LEVELS, ERROR_LEVELS)
    rounding = math.sqrt(max(1, network.depth - 1))
    return activity * rounding, error * rounding
