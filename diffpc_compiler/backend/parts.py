"""Running a large batch in parts, so that its registers need not all be in memory at once."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from diffpc_compiler.network import Architecture
from diffpc_compiler.runtime import Batch

PART_NEURONS = 1 << 23
"""The most neurons in a part, over all its samples."""
FEWEST_SAMPLES = 16
"""A smaller part would leave threads, and the lanes of vectors, idle."""


def part_size(network: Architecture) -> int:
    """It follows from the network alone, as a sum of floats depends on how it is cut."""
    return max(FEWEST_SAMPLES, PART_NEURONS // sum(layer.size for layer in network.layers))


def parts_of(batch: Batch, size: int) -> Iterator[Batch]:
    return (batch[start : start + size] for start in range(0, len(batch), size))


@dataclass
class Outcome:
    """What is kept of each part, whose registers the next one overwrites."""

    predictions: list[NDArray[np.float64]] = field(default_factory=list)
    energies: list[tuple[float, float]] = field(default_factory=list)
