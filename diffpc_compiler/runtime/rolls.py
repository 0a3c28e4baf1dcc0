"""Rolls: running the frames of several sequences side by side, each after the one before it."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from diffpc_compiler.network import Architecture
from diffpc_compiler.runtime.batches import Batch, chunks
from diffpc_compiler.runtime.past import Frames, Past

MOST_KEPT = 1 << 24
"""The values of the past that are kept at once, unless one lane, or one batch, needs more."""


class Roll(NamedTuple):
    """Frames in the order that they run. Each step has at most one from each lane."""

    frames: Batch
    ends: NDArray[np.int64]
    """Where each step's frames end."""

    @classmethod
    def of(
        cls,
        data: Batch,
        past: Past,
        lanes: NDArray[Any],
        firsts: NDArray[Any],
        counts: NDArray[Any],
    ) -> tuple["Roll", NDArray[np.int64]]:
        """Each lane runs `counts` frames of the data, from its place in `firsts` on.

        Beside the roll is the place in the data of each of its frames.
        """
        assert data.ages is not None
        steps = counting(counts)
        order = np.argsort(steps, kind="stable")
        places = (firsts.repeat(counts) + steps)[order]
        frames = Frames(past, lanes.repeat(counts)[order], data.ages[places])
        batch = replace(data[places], y=None, frames=frames)
        return cls(batch, np.bincount(steps).cumsum()), places

    @property
    def steps(self) -> Iterator[slice]:
        return map(slice, [0, *self.ends[:-1]], self.ends)

    def by_steps(self, predict: Callable[[Batch], NDArray[Any]]) -> NDArray[np.float64]:
        return np.concatenate([predict(self.frames[step]) for step in self.steps])


def counting(counts: NDArray[Any]) -> NDArray[np.int64]:
    """0, 1, … up to each count in turn."""
    numbers: NDArray[np.int64] = np.arange(counts.sum()) - (counts.cumsum() - counts).repeat(counts)
    return numbers


def bounds_of(data: Batch) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The place at which each of its sequences starts, and their lengths."""
    firsts = np.flatnonzero(data.ages == 0)
    return firsts, np.diff(firsts, append=len(data))


def most_lanes(network: Architecture) -> int:
    return max(1, MOST_KEPT // max(1, Past.lane_size(network)))


def predict_sequences(
    network: Architecture, data: Batch, run: Callable[[Roll], NDArray[Any]]
) -> NDArray[np.float64]:
    """The outputs for each of the data's `rows`."""
    outputs = np.empty((len(data), network.output_size))
    for roll, places in rolls_of(network, data):
        outputs[places] = run(roll)
    return outputs


def rolls_of(network: Architecture, data: Batch) -> Iterator[tuple[Roll, NDArray[np.int64]]]:
    """Sequences of like length run together, so that few lanes stand idle."""
    firsts, lengths = bounds_of(data)
    order = np.argsort(-lengths, kind="stable")
    width = min(len(order), chunks(network, 1)[0].stop, most_lanes(network))
    past = Past(network, width)
    for chosen in np.split(order, range(width, len(order), width)):
        yield Roll.of(data, past, np.arange(len(chosen)), firsts[chosen], lengths[chosen])
