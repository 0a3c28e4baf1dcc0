"""Weights so much larger than those that matter in their tensor that no step suits both.

Equalisation cures that only through a rectifier, and only if a whole channel is out of size.
Otherwise the large ones get a term of their own, which has its own step.
"""

from collections.abc import Mapping

import numpy as np

from diffpc_compiler.data.samples import Array
from diffpc_compiler.interop.channels import grouped, ungrouped, users
from diffpc_compiler.interop.sensitivity import Sensitivity

STARVED = 128
"""A tensor is split if its peak is this many times its typical weight, which is a step at best."""
CUTS = 2.0 ** -np.arange(1, 24)
"""The shares of the peak at which a tensor can be split."""


def find_outliers(weights: Mapping[str, Array], sensitivity: Sensitivity) -> dict[str, Array]:
    """For each tensor that needs it, a mask of the weights to take out."""
    network, masks = sensitivity.network, {}
    for name in network.weight_shapes():
        c = users(network, name)[0]
        sizes = np.abs(grouped(c, weights[name]))
        importance = sensitivity.of(name)[..., None] * (sizes > 0)
        peak, total = sizes.max(), importance.sum()
        if importance.sum(where=sizes < peak / STARVED) > total / 2:
            # Rounding costs a weight's importance times its step², which follows its term's peak.
            small = np.array([importance.sum(where=sizes <= peak * cut) for cut in CUTS])
            cut = CUTS[np.argmin(small * CUTS**2 + (total - small))]
            masks[name] = ungrouped(c, sizes > peak * cut)
    return masks
