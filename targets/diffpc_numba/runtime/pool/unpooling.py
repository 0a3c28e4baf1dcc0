"""Unpooling: sending errors back to each window's winner, or to all of an average's window."""

from typing import Any

import numpy as np

from diffpc_compiler.native import (
    THREADS,
    Kernel,
    Pointer,
    Step,
    Struct,
    aligned_zeros,
    in_order,
    inline,
)
from diffpc_compiler.native.simd import (
    HALF,
    LANES,
    any_of,
    cast,
    lane_numbers,
    load,
    splat,
    store,
    where,
)
from diffpc_numba.runtime.accumulators import (
    Accumulator,
    add_narrow,
    add_one,
    add_wide,
    new_accumulator,
)
from diffpc_numba.runtime.neurons import RECEIVED
from diffpc_numba.runtime.pool.kernels import Pooling

ONE_BY_ONE, BY_WINDOW, BY_PIXEL = range(3)
NARROW_LIMIT = (2**31 - 1) // 3
"""The greatest limit at which an accumulator of 32 bits `has_headroom`."""


class Unpooling(Struct):
    pool: Pooling
    back: Accumulator
    """The errors of the pool's outputs, or overlapping windows' totals. Kernels reset it to 0."""
    accumulator: Accumulator
    way: int
    pixels: int
    scratch: Pointer[np.int32]


def unpooling(
    pool: Pooling, accumulator: Accumulator, rows: int, overlap: int
) -> tuple[Accumulator, Step]:
    """An accumulator for the transposed link, and a step that unpools it into `accumulator`.

    `overlap` is the most windows that contain one pixel.
    """
    most, channels, after = accumulator.get("most"), pool.get("channels"), []
    if overlap > 1:  # their errors may cancel, so only the total can be said to overflow
        most = max(most, NARROW_LIMIT // overlap)
        sums = _buffer(accumulator, (rows, accumulator.get("stride")), min(most * overlap, 2**61))
        after, accumulator = [Step(_flush, Unpooling(back=sums, accumulator=accumulator))], sums
    back = _buffer(accumulator, (rows, pool.get("stride") - LANES), most)
    is_narrow = accumulator.get("has_headroom") and most <= NARROW_LIMIT
    way = BY_WINDOW if channels % HALF == 0 else BY_PIXEL if overlap == 1 else ONE_BY_ONE
    arguments = Unpooling(
        pool=pool,
        back=back,
        accumulator=accumulator,
        way=way if is_narrow and pool.get("is_in_place") else ONE_BY_ONE,
        pixels=len(pool.get("slots")) // channels,
        scratch=aligned_zeros((THREADS, pool.get("totals_stride")), np.int32),
    )
    step = Step(_unpool, arguments)
    return back, in_order([step, *after]) if after else step


def _buffer(reporter: Accumulator, shape: tuple[int, int], limit: int) -> Accumulator:
    memory = aligned_zeros(shape, np.int32 if limit <= NARROW_LIMIT else np.int64)
    fault = {name: reporter.get(name) for name in ("fault", "code")}
    return new_accumulator(memory, limit, 1, status=aligned_zeros(shape[0], np.int32), **fault)


@inline
def _by_window(p: Pooling, a: Accumulator, row: int, back: Any) -> None:
    """Unpool window by window, for channels that fill whole vectors and so are added in place."""
    winners, lane = p.winners + row * p.stride, load(p.slots, 0, HALF)  # which is 0, 1, 2, …
    channels, starts, windows, is_max = p.channels, p.window_starts, p.windows, p.is_max
    for position in range(p.positions):
        for channel in range(0, channels, HALF):
            errors = cast(load(back, position * channels + channel, HALF), np.int32)
            if any_of(errors != 0):
                winner = load(winners, position * channels + channel, HALF) - lane
                for k in range(starts[position], starts[position + 1]):
                    slot = windows[k] + channel
                    share = where(winner == slot, errors, 0) if is_max else errors
                    add_narrow(a, row * a.stride + slot, share)


@inline
def _by_pixel(u: Unpooling, row: int, back: Any, shares: Pointer[np.int32]) -> None:
    """Unpool pixel by pixel, for windows that do not overlap. Spare lanes are rewritten next."""
    p, a, channels = u.pool, u.accumulator, u.pool.channels
    winners, starts, covers, is_max = p.winners + row * p.stride, p.cover_starts, p.covers, p.is_max
    for pixel in range(u.pixels):
        for channel in range(0, channels, LANES):
            slot, share = pixel * channels + channel, splat(0, np.int32)
            if starts[pixel] < starts[pixel + 1]:
                output = covers[starts[pixel]] + channel
                share = cast(load(back, output), np.int32)
                if is_max:
                    share = where(load(winners, output) == lane_numbers() + slot, share, 0)
            store(shares, slot, share)
    store(shares, u.pixels * channels, splat(0, np.int32))
    for i in range(0, a.stride, LANES):
        add_narrow(a, row * a.stride + i, load(shares, i))


@inline
def _one_by_one(p: Pooling, a: Accumulator, row: int, back: Any) -> None:
    at = row * a.stride
    for output in range(p.size if p.is_max else 0):
        add_one(a, at + p.places[p.winners[row * p.stride + output]], back[output])
    for position in range(0 if p.is_max else p.positions):
        for k in range(p.window_starts[position], p.window_starts[position + 1]):
            for channel in range(p.channels):
                error = back[position * p.channels + channel]
                add_one(a, at + p.places[p.windows[k] + channel], error)


@Kernel
def _unpool(u: Unpooling, start: int, stop: int, tick: int, thread: int) -> None:
    p, a = u.pool, u.accumulator
    for row in range(start, stop):
        if not u.back.status[row]:
            continue
        u.back.status[row], a.status[row] = 0, RECEIVED
        back = u.back.register + row * u.back.stride
        if u.way == BY_WINDOW:
            _by_window(p, a, row, back)
        elif u.way == BY_PIXEL:
            _by_pixel(u, row, back, u.scratch + thread * p.totals_stride)
        else:
            _one_by_one(p, a, row, back)
        for i in range(0, p.size, LANES):
            store(back, i, splat(0, np.int32))


@Kernel
def _flush(u: Unpooling, start: int, stop: int, tick: int, thread: int) -> None:
    sums, a = u.back, u.accumulator
    for row in range(start, stop):
        if not sums.status[row]:
            continue
        sums.status[row], a.status[row] = 0, RECEIVED
        for at in range(row * a.stride, (row + 1) * a.stride, LANES):
            total = load(sums.register, at)
            if any_of(total != 0):
                add_wide(a, at, cast(total, np.int64))
                store(sums.register, at, splat(0, np.int32))
