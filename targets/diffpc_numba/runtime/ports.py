"""Ports. For each sample, a port lists events: the place of a neuron that sent, and the value."""

import numpy as np

from diffpc_compiler.native import Pointer, Struct, aligned_zeros, inline, padded
from diffpc_compiler.native.simd import LANES, Vector, cast, load, store
from diffpc_numba.runtime.shuffles import compress

MOST_ROWS = 32
"""The most lists that a product takes at once."""


class Port(Struct):
    count: Pointer[np.int32]
    places: Pointer[np.int32]
    values: Pointer[np.int32]
    pairs: Pointer[np.int16]
    factors: Pointer[np.int64]
    """`pairs` holds the values in 16 bits and `factors` their sum, once `is_short` has run."""
    stride: int
    priming_tally: Pointer[np.int64]
    """Spikes before relaxation, for each sample."""
    tally: Pointer[np.int32]
    """Spikes during relaxation, laid out as a register."""


def new_port(rows: int, size: int, tallied: int = 0) -> Port:
    stride = padded(size, LANES) + LANES
    return Port(
        count=aligned_zeros(rows, np.int32),
        places=aligned_zeros((rows, stride), np.int32),
        values=aligned_zeros((rows, stride), np.int32),
        pairs=aligned_zeros((rows, stride), np.int16),
        factors=aligned_zeros(rows, np.int64),
        stride=stride,
        tally=aligned_zeros((tallied, padded(size, LANES)), np.int32),
    )


@inline
def append(port: Port, row: int, count: int, first: int, sent: Vector) -> int:
    """Add the non-zero lanes to the sample's `count` events, and return how many there are."""
    at = row * port.stride
    return compress(port.places + at, port.values + at, count, first, sent, sent != 0)  # type: ignore[no-any-return]


@inline
def add_to_tally(port: Port, at: int, spikes: Vector) -> None:
    store(port.tally, at, load(port.tally, at, spikes) + cast(spikes, np.int32))


@inline
def report(fault: Pointer[np.int64], code: int) -> None:
    """Record a fault. The first is kept, because later ones may only be its consequences."""
    if fault[0] == 0:
        fault[0] = code
