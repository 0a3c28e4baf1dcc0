"""What a network that backprop trained needs, to run on spikes and go on learning by DiffPC."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from diffpc_compiler.data.samples import Array
from diffpc_compiler.equivalence.distance import rms
from diffpc_compiler.equivalence.float_pc import FloatNetwork
from diffpc_compiler.network import Layer, Network
from diffpc_compiler.network.settings import Learn, Schedule, Settings

LEVELS = 32
"""The finest threshold divides a layer's typical activity into at least this many steps."""
MOST_TICKS = 16
STIFFNESS = 0.5
"""γ · σ². Relaxation is stable up to about 1, and the rest is room for the weights to grow."""
STEP = 0.03
"""The learning rate, as a share of the smallest tensor's typical weight."""


def score_scale(logits: Array) -> float:
    """The factor that brings centred logits nearest to the probabilities that they stand for."""
    centred = logits - logits.mean(axis=1, keepdims=True)
    odds = np.exp(centred - centred.max(axis=1, keepdims=True))
    spread = np.square(centred).sum()
    return float((centred * odds / odds.sum(axis=1, keepdims=True)).sum() / spread) if spread else 1


def choose_settings(
    network: Network, weights: Mapping[str, Array], activities: Mapping[str, Array]
) -> Settings:
    hidden = network.hidden
    typical = min(filter(None, (rms(activities[layer.name]) for layer in hidden)), default=LEVELS)
    n = min(max(1 + math.ceil(math.log2(LEVELS / typical)), Schedule.n), MOST_TICKS)
    floats = FloatNetwork(network, weights)
    floats.forward(activities[network.input.name][:1])  # which chooses the pools' winners
    stiffest = max((_stiffness(floats, layer) for layer in hidden), default=0)
    gamma = min(Schedule.gamma, STIFFNESS / (1 + stiffest))
    cycles = max(Schedule.cycles, 2 * network.depth + 2)
    smallest = min(filter(None, (rms(weights[w]) for w in network.weight_shapes())), default=1)
    return replace(
        network.settings,
        schedule=Schedule(n=n, cycles=cycles, gamma=float(f"{gamma:.1g}")),
        learn=Learn(lr=float(f"{min(Learn.lr, STEP * smallest):.1g}")),
    )


def _stiffness(floats: FloatNetwork, layer: Layer, rounds: int = 20) -> float:
    """σ², the largest eigenvalue of Wᵀ·W over all that the layer feeds, by power iteration."""
    network = floats.network
    maps = [(c, c.part(floats.weights), floats.winners[c]) for c in network.out_of(layer.name)]
    x = np.random.default_rng(0).normal(size=(1, layer.size))
    for _ in range(rounds):
        x /= np.linalg.norm(x) or 1
        above = {c.target: np.zeros((1, network.layer(c.target).size)) for c, _, _ in maps}
        for c, part, winners in maps:
            above[c.target][:, c.neurons] += c.forward(part, x, winners) / c.divisor
        x = np.sum([c.transpose(p, above[c.target], won) / c.divisor for c, p, won in maps], axis=0)
    return float(np.linalg.norm(x))
