"""A pool. It stands between a layer and an operator, with a port and an accumulator of its own."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from diffpc_compiler.native.kernel import Kernel, inline
from diffpc_compiler.native.memory import aligned_zeros, padded
from diffpc_compiler.native.simd import (
    HALF,
    LANES,
    any_of,
    cast,
    first_lanes,
    lane_numbers,
    load,
    splat,
    store,
    where,
)
from diffpc_compiler.native.structs import Pointer, Struct
from diffpc_compiler.native.team import THREADS, Step
from diffpc_compiler.operators import Pool, Winners
from diffpc_compiler.windows import OUTSIDE
from diffpc_numba.runtime.accumulators import Accumulator, add_one, add_roomily, new_accumulator
from diffpc_numba.runtime.links import Places, by_place, channels_last
from diffpc_numba.runtime.neurons import HEARD
from diffpc_numba.runtime.ports import Port, append, new_port, report

LEAST = -(2**31)


class Pooling(Struct):
    """A slot is a source neuron's index with channels last, which is how outputs lie."""

    is_max: int
    channels: int
    positions: int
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
    heard: Pointer[np.int32]
    heard_stride: int
    best: Pointer[np.int32]
    winners: Pointer[np.int32]
    has_winners: Pointer[np.int32]
    scratch: Pointer[np.int32]
    pooled: Port
    back: Pointer[np.int64]
    has_back: Pointer[np.int32]
    is_in_place: int
    """Whether each place is its own slot, and a pixel's channels are whole vectors."""


class Ends(Struct):
    """The pool with a port or a register to read, and an accumulator or a register to write."""

    pool: Pooling
    port: Port
    accumulator: Accumulator
    pre: Pointer[np.int32]
    pre_stride: int
    pooled_pre: Pointer[np.int32]


class PoolMemory:
    def __init__(self, pool: Pool, source: Places, rows: int) -> None:
        window, channels = pool.window, pool.window.channels
        self._window, self._rows = window, rows
        self.places = channels_last(channels, window.positions)
        position, tap = np.nonzero(window.table.T != OUTSIDE)
        pixel = window.table[tap, position]
        order, slots = np.argsort(pixel, kind="stable"), channels_last(channels, window.pixels)
        tables = {
            "window_starts": np.searchsorted(position, np.arange(window.positions + 1)),
            "windows": pixel * channels,
            "cover_starts": np.searchsorted(pixel[order], np.arange(window.pixels + 1)),
            "covers": position[order] * channels,
        }
        stride, heard_stride = padded(pool.outputs, LANES), padded(len(source), LANES) + LANES
        self._back = aligned_zeros((rows, stride), np.int64)
        self.pooled_pre = aligned_zeros((rows, stride), np.int32)
        self.port = new_port(rows, pool.outputs)
        self._pool = Pooling(
            is_max=pool.kind == "max",
            channels=channels,
            positions=window.positions,
            size=pool.outputs,
            stride=stride + LANES,
            slots=by_place(source, slots),
            places=by_place(slots, source),
            heard=aligned_zeros((rows, heard_stride), np.int32),
            heard_stride=heard_stride,
            best=aligned_zeros((rows, stride + LANES), np.int32),
            winners=aligned_zeros((rows, stride + LANES), np.int32),
            scratch=aligned_zeros((THREADS, stride + LANES), np.int32),
            has_winners=aligned_zeros(rows, np.int32),
            is_in_place=channels % HALF == 0 and np.array_equal(source, slots),
            pooled=self.port,
            back=self._back,
            has_back=aligned_zeros(rows, np.int32),
            **{name: table.astype(np.int32) for name, table in tables.items()},
        )

    def forgetting(self) -> list[Step]:
        return [Step(_forget, self._pool)] if self._pool.get("is_max") else []

    def pooling(self, port: Port, accumulator: Accumulator, *, is_priming: bool) -> Step:
        """A step that fills `self.port`. The accumulator is only blamed for an overflow."""
        chooses = is_priming and self._pool.get("is_max")
        return Step(
            _choose if chooses else _pass_on,
            Ends(pool=self._pool, port=port, accumulator=accumulator),
        )

    def unpooling(self, accumulator: Accumulator) -> tuple[Accumulator, Step]:
        """An accumulator for the transposed operator, and a step that empties it into this one."""
        shared = {name: accumulator.get(name) for name in ("fault", "code")}
        own = new_accumulator(self._back, 2**60, 1, restless=self._pool.get("has_back"), **shared)
        return own, Step(_unpool, Ends(pool=self._pool, accumulator=accumulator))

    def pooling_pre(self, pre: NDArray[Any], accumulator: Accumulator) -> Step:
        fields = {"pre": pre, "pre_stride": pre.shape[1], "pooled_pre": self.pooled_pre}
        return Step(_pool_pre, Ends(pool=self._pool, accumulator=accumulator, **fields))

    def winners(self, count: int) -> Winners:
        if not self._pool.get("is_max"):
            return None
        window = self._window
        pixels = self._pool.get("winners")[:count, self.places] // window.channels
        taps: NDArray[Any] = pixels.reshape(count, window.channels, 1, -1) == window.table
        return np.asarray(taps.argmax(axis=2))


@Kernel
def _forget(p: Pooling, start: int, stop: int, tick: int, thread: int) -> None:
    for i in range(start * p.heard_stride, stop * p.heard_stride, LANES):
        store(p.heard, i, splat(0, np.int32))
    for i in range(start * p.stride, stop * p.stride, LANES):
        store(p.best, i, splat(0, np.int32))
    for row in range(start, stop):
        p.has_winners[row] = 0


@inline
def _find_winners(p: Pooling, row: int, greatest: Pointer[np.int32]) -> None:
    heard, winners = p.heard + row * p.heard_stride, p.winners + row * p.stride
    lane = lane_numbers()
    for position in range(p.positions):
        for channel in range(0, p.channels, LANES):  # lanes past the last are written over next
            best, winner = splat(LEAST, np.int32), lane
            for k in range(p.window_starts[position], p.window_starts[position + 1]):
                slot = p.windows[k] + channel
                value = load(heard, slot)
                best, winner = (
                    where(value > best, value, best),
                    where(value > best, lane + slot, winner),
                )
            store(greatest, position * p.channels + channel, best)
            store(winners, position * p.channels + channel, winner)


@inline
def _send(p: Pooling, row: int, values: Pointer[np.int32]) -> None:
    """Put the values on the pool's port, and leave them at 0."""
    count = 0
    for i in range(0, p.size, LANES):
        value = where(first_lanes(p.size - i), load(values, i), 0)
        if any_of(value != 0):
            count = append(p.pooled, row, count, i, value)
            store(values, i, splat(0, np.int32))
    p.pooled.count[row] = count


@Kernel
def _choose(e: Ends, start: int, stop: int, tick: int, thread: int) -> None:
    """Send the change in each window's greatest total."""
    p, port, change = e.pool, e.port, e.pool.scratch + thread * e.pool.stride
    for row in range(start, stop):
        p.pooled.count[row] = 0
        if port.count[row] == 0 and p.has_winners[row]:
            continue
        p.has_winners[row] = 1
        heard, best = p.heard + row * p.heard_stride, p.best + row * p.stride
        for k in range(row * port.stride, row * port.stride + port.count[row]):
            heard[p.slots[port.places[k]]] += port.values[k]
        _find_winners(p, row, change)
        for i in range(0, p.size, LANES):
            greatest = load(change, i)
            store(change, i, greatest - load(best, i))
            store(best, i, greatest)
        _send(p, row, change)


@Kernel
def _pass_on(e: Ends, start: int, stop: int, tick: int, thread: int) -> None:
    """Send each window's sum of events, counting only the winner's in a max-pool."""
    p, port, sums = e.pool, e.port, e.pool.scratch + thread * e.pool.stride
    for row in range(start, stop):
        p.pooled.count[row] = 0
        if port.count[row] == 0:
            continue
        for k in range(row * port.stride, row * port.stride + port.count[row]):
            slot = p.slots[port.places[k]]
            pixel = slot // p.channels
            if p.is_max:
                p.heard[row * p.heard_stride + slot] += port.values[k]
            for j in range(p.cover_starts[pixel], p.cover_starts[pixel + 1]):
                output = p.covers[j] + slot - pixel * p.channels
                if not p.is_max or p.winners[row * p.stride + output] == slot:
                    _set(sums, output, sums[output] + port.values[k], e.accumulator)
                    p.best[row * p.stride + output] += port.values[k]
        _send(p, row, sums)


@inline
def _set(values: Pointer[np.int32], index: int, value: int, blamed: Accumulator) -> None:
    values[index] = value
    if abs(value) >> 31:
        report(blamed.fault, blamed.code)


@inline
def _unpool_in_place(p: Pooling, a: Accumulator, row: int, back: Pointer[np.int64]) -> None:
    winners, lane = p.winners + row * p.stride, load(p.slots, 0, HALF)  # which is 0, 1, 2, …
    for position in range(p.positions):
        for channel in range(0, p.channels, HALF):
            output = position * p.channels + channel
            wide = load(back, output, HALF)
            store(back, output, splat(0, np.int64, HALF))
            if any_of(abs(wide) > a.most):
                report(a.fault, a.code)
            errors, winner = cast(wide, np.int32), load(winners, output, HALF) - lane
            for k in range(p.window_starts[position], p.window_starts[position + 1]):
                slot = p.windows[k] + channel
                share = where(winner == slot, errors, 0) if p.is_max else errors
                add_roomily(a, row * a.stride + slot, share)


@Kernel
def _unpool(e: Ends, start: int, stop: int, tick: int, thread: int) -> None:
    p, a = e.pool, e.accumulator
    for row in range(start, stop):
        if not p.has_back[row]:
            continue
        p.has_back[row], a.restless[row] = 0, HEARD
        back, at = p.back + row * (p.stride - LANES), row * a.stride
        if p.is_in_place and a.is_roomy and a.most < 2**31:
            _unpool_in_place(p, a, row, back)
            continue
        for output in range(p.size if p.is_max else 0):
            add_one(a, at + p.places[p.winners[row * p.stride + output]], back[output])
        for position in range(0 if p.is_max else p.positions):
            for k in range(p.window_starts[position], p.window_starts[position + 1]):
                for channel in range(p.channels):
                    error = back[position * p.channels + channel]
                    add_one(a, at + p.places[p.windows[k] + channel], error)
        for i in range(0, p.size, LANES):
            store(back, i, splat(0, np.int64))


@Kernel
def _pool_pre(e: Ends, start: int, stop: int, tick: int, thread: int) -> None:
    p = e.pool
    for row in range(start, stop):
        pre, pooled = e.pre + row * e.pre_stride, e.pooled_pre + row * (p.stride - LANES)
        for output in range(p.size if p.is_max else 0):
            pooled[output] = pre[p.places[p.winners[row * p.stride + output]]]
        for position in range(0 if p.is_max else p.positions):
            for channel in range(p.channels):
                total = 0
                for k in range(p.window_starts[position], p.window_starts[position + 1]):
                    total += pre[p.places[p.windows[k] + channel]]
                _set(pooled, position * p.channels + channel, total, e.accumulator)
