"""Keeping a softmax's weights centred over its classes, which changes no probability.

Its errors add up to 0, but their spikes do not: thresholds cut short many small errors of one sign,
and one large error of the other. Through the weights' mean, that surplus pushes the layers below in
a direction that the loss cannot see, so nothing pushes back and their activity runs away.
"""

from collections.abc import Container, Mapping

import numpy as np
from numpy.typing import NDArray

from diffpc_compiler.network import Architecture, Connection, Dense


def centre(
    network: Architecture,
    parameters: Mapping[str, NDArray[np.float32]],
    but: Container[str | None] = (),
) -> None:
    """`but` names the weights with a mask, through which a common shift would show."""
    for c in _into_relative(network):
        if _can_centre(network, c) and c.weight not in but:
            weight = c.part(parameters)
            weight -= weight.mean(axis=0, dtype=np.float64).astype(np.float32)


def may_drift(network: Architecture) -> bool:
    """Whether a softmax has a term that cannot be centred, and so needs finer error spikes."""
    return not all(_can_centre(network, c) for c in _into_relative(network))


def _into_relative(network: Architecture) -> list[Connection]:
    leaving = (c for layer in network.hidden for c in network.above(layer.name))
    return [c for c in leaving if network.layer(c.target).loss.is_relative]


def _can_centre(network: Architecture, c: Connection) -> bool:
    target = network.layer(c.target)
    is_whole = isinstance(c.operator, Dense) and c.operator.outputs == target.size
    return is_whole and not target.is_frozen
