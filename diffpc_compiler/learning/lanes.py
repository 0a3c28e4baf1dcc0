"""Lanes: the order in which a network with delays learns the frames of its sequences.

The shuffled sequences are laid end to end and cut into lanes of equal length, and batches take one
frame from each lane in turn. So every batch is full, whatever the sequences' lengths. With many
more lanes than a batch has samples, one batch is unlike the last.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from diffpc_compiler.backend import Engine
from diffpc_compiler.errors import RunError
from diffpc_compiler.network import Architecture, Network
from diffpc_compiler.runtime import Batch, Frames, Past, Roll, chunks
from diffpc_compiler.runtime.rolls import bounds_of, counting, most_lanes
from diffpc_compiler.support.memory import shortage

MOST_LANES = 1024
RUN_UP = 1024
"""A frame that is taken from inside a sequence has at most this many run before it."""
RUN_UP_SHARE = 1 / 4
"""Unless a batch needs more, lanes are so few that their run-ups add this share of the frames."""


def lane_count(network: Network, data: Batch) -> int:
    assert data.ages is not None
    size, run_up = network.settings.learn.batch, np.minimum(data.ages, _reach(network)).mean()
    wanted = min(MOST_LANES, most_lanes(network), int(RUN_UP_SHARE * len(data) / max(run_up, 1)))
    return min(len(data), size * max(1, wanted // size))


def in_lanes(data: Batch, keys: NDArray[Any], count: int) -> NDArray[Any]:
    """The data's places in the order of an epoch, which goes round and round so many lanes."""
    firsts, lengths = bounds_of(data)
    shuffled = np.argsort(keys[firsts])
    tape = firsts[shuffled].repeat(lengths[shuffled]) + counting(lengths[shuffled])
    steps, lanes = np.divmod(np.arange(len(data)), count)
    length, longer = divmod(len(data), count)
    return np.asarray(tape[lanes * length + np.minimum(lanes, longer) + steps])


def in_context(engine: Engine, data: Batch, places: NDArray[Any]) -> Batch:
    """These samples, each in a lane of its own that has run the frames before it."""
    network = engine.network
    if not network.delays or data.ages is None:
        return data[places]
    if short := shortage(4 * len(places) * Past.lane_size(network), "keep its delayed frames"):
        raise RunError(f"the network {short}")
    lanes, ages = np.arange(len(places)), data.ages[places]
    past, counts = Past(network, len(places)), np.minimum(ages, _reach(network))
    with engine.uncounted():
        for part in (part for part in chunks(network, len(places)) if counts[part].any()):
            firsts = places[part] - counts[part]
            engine.roll(Roll.of(data, past, lanes[part], firsts, counts[part])[0])
    return replace(data[places], frames=Frames(past, lanes, ages))


def _reach(network: Architecture) -> int:
    """How many frames back the present can depend on, or `RUN_UP` if a loop makes that any."""
    reach: dict[str, int] = {}
    for layer in network.layers:
        if layer.delay:
            reach[layer.name] = layer.delay.frames + reach.get(layer.delay.source, RUN_UP)
        else:
            reach[layer.name] = max((reach[c.source] for c in network.into(layer.name)), default=0)
    return min(max(reach.values()), RUN_UP)
