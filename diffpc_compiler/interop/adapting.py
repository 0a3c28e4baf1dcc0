"""What a network that backprop trained needs, to run on spikes and go on learning by DiffPC."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from diffpc_compiler.data.samples import Array
from diffpc_compiler.equivalence.distance import rms
from diffpc_compiler.interop.sensitivity import Sensitivity
from diffpc_compiler.network.relaxation import TICKS
from diffpc_compiler.network.settings import Learn, Schedule, Settings

LEVELS = 32
"""The finest threshold divides a layer's typical activity into at least this many steps."""
MOST_TICKS = 16
STEP = 0.03
"""The learning rate, as a share of the smallest tensor's typical weight."""


def score_scale(logits: Array) -> float:
    """The factor that brings centred logits nearest to the probabilities that they stand for."""
    centred = logits - logits.mean(axis=1, keepdims=True)
    odds = np.exp(centred - centred.max(axis=1, keepdims=True))
    spread = np.square(centred).sum()
    return float((centred * odds / odds.sum(axis=1, keepdims=True)).sum() / spread) if spread else 1


def choose_settings(weights: Mapping[str, Array], sensitivity: Sensitivity) -> Settings:
    network = sensitivity.network
    sizes = (sensitivity.typical(layer.name) for layer in network.hidden)
    typical = min(filter(None, sizes), default=LEVELS)
    n = min(max(1 + math.ceil(math.log2(LEVELS / typical)), TICKS), MOST_TICKS)
    smallest = min(filter(None, (rms(weights[w]) for w in network.weight_shapes())), default=1)
    return replace(
        network.settings,
        schedule=Schedule(n=n),
        learn=Learn(lr=float(f"{min(Learn.lr, STEP * smallest):.1g}")),
    )
