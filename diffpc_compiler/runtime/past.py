"""The past: what delays read, kept by the host from one frame to the next."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from diffpc_compiler.network import Architecture, Delay


class Past:
    """What the delayed layers have shown, in each of some lanes. A lane runs one sequence.

    The values are real, so they outlast any format. A frame overwrites nothing that it reads
    itself, so it can run again.
    """

    def __init__(self, network: Architecture, lanes: int) -> None:
        self.rings = {
            name: np.zeros((lanes, frames + 1, network.layer(name).size), np.float32)
            for name, frames in network.longest_delays.items()
        }
        """By layer. A frame's place in its lane's ring is its age, modulo the ring's length."""

    @staticmethod
    def lane_size(network: Architecture) -> int:
        """The values that it keeps for one lane."""
        return sum((k + 1) * network.layer(name).size for name, k in network.longest_delays.items())


class Frames(NamedTuple):
    """Where in time the samples of a batch stand."""

    past: Past
    lanes: NDArray[np.int64]
    ages: NDArray[np.int64]
    """How many frames of its sequence came before each."""

    @classmethod
    def first(cls, network: Architecture) -> "Frames":
        """One sample, at the start of a sequence. Raise its age for each next frame."""
        return cls(Past(network, 1), np.zeros(1, np.int64), np.zeros(1, np.int64))

    def part(self, chosen: slice | NDArray[Any]) -> "Frames":
        return Frames(self.past, self.lanes[chosen], self.ages[chosen])

    def recall(self, delay: Delay) -> NDArray[np.float32]:
        """`[N, size]`, and 0 from before a sequence's start."""
        ring, then = self.past.rings[delay.source], self.ages - delay.frames
        values: NDArray[np.float32] = ring[self.lanes, then % ring.shape[1]]
        values[then < 0] = 0
        return values

    def keep(self, shown: Mapping[str, NDArray[Any]]) -> None:
        for name, ring in self.past.rings.items():
            ring[self.lanes, self.ages % ring.shape[1]] = shown[name]
