"""A pool's kernels: choosing winners, and passing events and a register on."""

import numpy as np

from diffpc_compiler.native import Kernel, Pointer, Struct, inline
from diffpc_compiler.native.simd import (
    LANES,
    any_of,
    first_lanes,
    lane_numbers,
    load,
    splat,
    store,
    where,
)
from diffpc_numba.runtime.accumulators import Accumulator
from diffpc_numba.runtime.ports import Port, append, report
from diffpc_numba.runtime.products import greatest_magnitude

LEAST = -(2**31)


class Pooling(Struct):
    """A pool's tables and state. A slot is a source neuron's channels-last index."""

    is_max: int
    channels: int
    positions: int
    taps: int
    size: int
    stride: int
    slots: Pointer[np.int32]
    places: Pointer[np.int32]
    """The slot of each place of the source, and the place of each slot."""
    window_starts: Pointer[np.int32]
    windows: Pointer[np.int32]
    """For each position, the first slot of each pixel in its window."""
    cover_starts: Pointer[np.int32]
    covers: Pointer[np.int32]
    """For each pixel, the first output of each position that sees it."""
    totals: Pointer[np.int32]
    totals_stride: int
    best: Pointer[np.int32]
    winners: Pointer[np.int32]
    has_winners: Pointer[np.int32]
    scratch: Pointer[np.int32]
    pooled: Port
    is_in_place: int
    """Whether each place is its own slot."""


class PoolArguments(Struct):
    """A pool, and the port or a register that it reads. An overflow is reported as `reporter`'s."""

    pool: Pooling
    port: Port
    reporter: Accumulator
    register: Pointer[np.int32]
    register_stride: int
    out: Pointer[np.int32]


@Kernel
def clear_pool(p: Pooling, start: int, stop: int, tick: int, thread: int) -> None:
    for i in range(start * p.totals_stride, stop * p.totals_stride, LANES):
        store(p.totals, i, splat(0, np.int32))
    for i in range(start * p.stride, stop * p.stride, LANES):
        store(p.best, i, splat(0, np.int32))
    for row in range(start, stop):
        p.has_winners[row] = 0


@inline
def _find_winners(p: Pooling, row: int, greatest: Pointer[np.int32]) -> None:
    totals, winners = p.totals + row * p.totals_stride, p.winners + row * p.stride
    lane = lane_numbers()
    for position in range(p.positions):
        for channel in range(0, p.channels, LANES):  # lanes past the last are written over next
            best, winner = splat(LEAST, np.int32), lane
            for k in range(p.window_starts[position], p.window_starts[position + 1]):
                slot = p.windows[k] + channel
                value = load(totals, slot)
                wins = value > best
                best, winner = where(wins, value, best), where(wins, lane + slot, winner)
            store(greatest, position * p.channels + channel, best)
            store(winners, position * p.channels + channel, winner)


@inline
def _send(p: Pooling, row: int, values: Pointer[np.int32]) -> None:
    """Send the values on the pool's port, and reset them to 0."""
    count = 0
    for i in range(0, p.size, LANES):
        value = where(first_lanes(p.size - i), load(values, i), 0)
        if any_of(value != 0):
            count = append(p.pooled, row, count, i, value)
            store(values, i, splat(0, np.int32))
    p.pooled.count[row] = count


@inline
def _add_to_totals(p: Pooling, port: Port, row: int) -> None:
    places, values = port.places + row * port.stride, port.values + row * port.stride
    totals, slots = p.totals + row * p.totals_stride, p.slots
    for k in range(port.count[row]):
        totals[slots[places[k]]] += values[k]


@Kernel
def choose_winners(e: PoolArguments, start: int, stop: int, tick: int, thread: int) -> None:
    """Choose a max-pool's winners, and send the change in each window's greatest total."""
    p, port, change = e.pool, e.port, e.pool.scratch + thread * e.pool.stride
    for row in range(start, stop):
        p.pooled.count[row] = 0
        if port.count[row] == 0 and p.has_winners[row]:
            continue
        p.has_winners[row] = 1
        best = p.best + row * p.stride
        _add_to_totals(p, port, row)
        _find_winners(p, row, change)
        for i in range(0, p.size, LANES):
            greatest = load(change, i)
            store(change, i, greatest - load(best, i))
            store(best, i, greatest)
        _send(p, row, change)


@inline
def _sum_windows(p: Pooling, port: Port, row: int, sums: Pointer[np.int32]) -> bool:
    """Sum whole windows, if there are enough events to repay that and no sum can overflow."""
    count, at, totals = port.count[row], row * port.stride, p.totals + row * p.totals_stride
    if 16 * count < p.totals_stride or greatest_magnitude(port.values + at, count) * p.taps >> 31:
        return False
    for i in range(0, p.totals_stride, LANES):
        store(totals, i, splat(0, np.int32))
    _add_to_totals(p, port, row)
    for position in range(p.positions):
        for channel in range(0, p.channels, LANES):  # lanes past the last are written over next
            total = splat(0, np.int32)
            for k in range(p.window_starts[position], p.window_starts[position + 1]):
                total += load(totals, p.windows[k] + channel)
            store(sums, position * p.channels + channel, total)
    store(sums, p.size, splat(0, np.int32))
    return True


@Kernel
def pool_events(e: PoolArguments, start: int, stop: int, tick: int, thread: int) -> None:
    """Send each window's sum of events, counting only the winner's in a max-pool."""
    p, port, sums = e.pool, e.port, e.pool.scratch + thread * e.pool.stride
    for row in range(start, stop):
        p.pooled.count[row] = 0
        if port.count[row] == 0:
            continue
        if not p.is_max and _sum_windows(p, port, row, sums):
            _send(p, row, sums)
            continue
        for k in range(row * port.stride, row * port.stride + port.count[row]):
            slot = p.slots[port.places[k]]
            pixel = slot // p.channels
            if p.is_max:
                p.totals[row * p.totals_stride + slot] += port.values[k]
            for j in range(p.cover_starts[pixel], p.cover_starts[pixel + 1]):
                output = p.covers[j] + slot - pixel * p.channels
                if not p.is_max or p.winners[row * p.stride + output] == slot:
                    _set(sums, output, sums[output] + port.values[k], e.reporter)
                    p.best[row * p.stride + output] += port.values[k]
        _send(p, row, sums)


@inline
def _set(values: Pointer[np.int32], index: int, value: int, reporter: Accumulator) -> None:
    values[index] = value
    if abs(value) >> 31:
        report(reporter.fault, reporter.code)


@Kernel
def pool_register(e: PoolArguments, start: int, stop: int, tick: int, thread: int) -> None:
    p = e.pool
    for row in range(start, stop):
        register, pooled = e.register + row * e.register_stride, e.out + row * (p.stride - LANES)
        for output in range(p.size if p.is_max else 0):
            pooled[output] = register[p.places[p.winners[row * p.stride + output]]]
        for position in range(0 if p.is_max else p.positions):
            for channel in range(p.channels):
                total = 0
                for k in range(p.window_starts[position], p.window_starts[position + 1]):
                    total += register[p.places[p.windows[k] + channel]]
                _set(pooled, position * p.channels + channel, total, e.reporter)
