"""The memory that a network needs, so that one that cannot fit is refused before it is allocated.

The system grants memory that it does not have, and kills the process that comes to use it. So
each stage asks first. The figures are measured peaks, rounded down.
"""

import math
from dataclasses import dataclass

from diffpc_compiler.errors import CompileError
from diffpc_compiler.network import Network
from diffpc_compiler.support.memory import shortage

MASTER, MOMENTS, GRADIENT = 4, 8, 4
"""The bytes that each weight takes in float32 tensors."""
OPTIMIZER = MOMENTS + GRADIENT
TOTAL = 8
"""The bytes of each weight's sum over the parts of a batch."""
COPIES = 2
"""Saving holds each tensor this many more times."""
MEASURING = 8
"""The bytes for each weight of one tensor, while its format and its curvature are found."""


@dataclass(frozen=True)
class Footprint:
    """A target's bytes for each weight, beside its master, and for each neuron of each sample."""

    weight: int = 12
    neuron: int = 120

    def check_model(self, network: Network, *, trains: bool = False, saves: bool = False) -> None:
        """Refuse a network that cannot be made, or else trained, or else checkpointed."""
        sizes = _weights(network)
        each = MASTER + self.weight + OPTIMIZER * trains + COPIES * (MASTER + MOMENTS) * saves
        each = max(each, MASTER + MEASURING * max(sizes) // sum(sizes))
        purpose = "train with checkpoints" if saves else "train" if trains else "run"
        require_memory(network, purpose, weight=each, neuron=self.neuron)


def require_memory(network: Network, purpose: str, *, weight: int = 0, neuron: int = 0) -> None:
    """Raise `CompileError` unless this many more bytes can be had for each weight and neuron."""
    weights, neurons = sum(_weights(network)), sum(layer.size for layer in network.layers)
    if not (short := shortage(weight * weights + neuron * neurons, purpose)):
        return
    if weight * weights > neuron * neurons:
        shapes = network.parameter_shapes()
        largest = max(shapes, key=lambda name: math.prod(shapes[name])).partition(".")[0]
        cause = f"{weights:,} weights"
    else:
        largest = max(network.layers, key=lambda layer: layer.size).name
        cause = f"{neurons:,} neurons"
    raise CompileError(
        f"{network.at(largest)}a network of {cause} {short}. Make layer '{largest}' smaller, or "
        "give the process more memory"
    )


def _weights(network: Network) -> list[int]:
    return [math.prod(shape) for shape in network.parameter_shapes().values()]
