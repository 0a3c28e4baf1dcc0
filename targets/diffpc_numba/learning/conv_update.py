"""A convolution's weight update, Σ post · preᵀ over samples and positions."""

from typing import Any

import numpy as np

from diffpc_compiler.native import (
    THREADS,
    Kernel,
    Pointer,
    Step,
    Struct,
    aligned_zeros,
    in_parallel,
    inline,
    padded,
)
from diffpc_compiler.native.simd import HALF, LANES, Vector, cast, load, splat, store
from diffpc_numba.learning.updates import UpdateSteps, WeightUpdate, destination
from diffpc_numba.runtime.conv.kernels import DOUBLE, PIECE, TILE, lanes_for, scalar_digit, sum_tile
from diffpc_numba.runtime.conv.link import BLOCK, ConvLink, End
from diffpc_numba.runtime.conv.tables import forward
from diffpc_numba.runtime.links import NOWHERE, Array, Places, by_place
from diffpc_numba.runtime.products import greatest_magnitude


class Correlation(Struct):
    """The update as a matrix product, whose rows are taps and whose terms are positions.

    Two samples are interleaved, so that each 16-bit multiply-add takes one product from each.
    """

    samples: int
    pre: Pointer[np.int32]
    pre_stride: int
    pre_size: int
    pre_staging: Pointer[np.int32]
    post: Pointer[np.int32]
    post_stride: int
    post_size: int
    post_staging: Pointer[np.int32]
    image: Pointer[np.int16]
    image_stride: int
    errors: Pointer[np.int16]
    errors_stride: int
    pieces: Pointer[np.int64]
    piece_count: int
    reads: Pointer[np.int32]
    terms: Pointer[np.int32]
    lanes: int
    sums: Pointer[np.int64]
    sums_stride: int
    threads: int
    weights: Pointer[np.int32]
    """The index in `out` of each of a thread's sums."""
    out: Pointer[np.float32]
    totals: Pointer[np.int64]
    is_exact: int
    factor: float
    accumulates: int


class ConvUpdate(WeightUpdate[ConvLink]):
    def summing(self, pre: Array, post: Array, out: Array, *, accumulates: bool) -> UpdateSteps:
        link, conv = self.link, self.link.conv
        # The kernel's `pre` is the convolution's image, which a reversed link has at its target.
        pre, post = (post, pre) if link.is_reversed else (pre, post)
        image, maps = link.ends(transposed=link.is_reversed)
        direction = forward(conv, link.numbers)
        positions, filters = conv.window.positions, conv.filters // conv.groups
        lanes, rows = lanes_for(filters), padded(conv.fan_in, TILE)
        blocks = -(-filters // lanes)
        weights = np.full((conv.groups, rows, blocks * lanes), NOWHERE, np.int32)
        weights[:, : conv.fan_in, :filters] = [each.weights for each in direction.products]
        reads = [np.resize(each.terms + each.reads[0], rows) for each in direction.products]
        pieces = [
            (k // blocks * rows, rows, 0, positions, 2 * k * positions * lanes, k * rows * lanes)
            for k in range(conv.groups * blocks)
        ]
        group, member, position = np.indices((conv.groups, filters, positions)).reshape(3, -1)
        piece = group * blocks + member // lanes
        staged = (piece * positions + position) * lanes + member % lanes
        spare = len(pieces) * positions * lanes
        update = Correlation(
            pre=pre,
            pre_size=image.size,
            pre_staging=_staging(image, direction.staging, direction.image_size),
            post=post,
            post_size=maps.size,
            post_staging=_staging(maps, staged, spare),
            image=aligned_zeros(
                (THREADS, padded(2 * direction.image_size + 2, 2 * LANES)), np.int16
            ),
            errors=aligned_zeros((THREADS, padded(2 * spare + 2, 2 * LANES)), np.int16),
            pieces=np.array(pieces, np.int64),
            piece_count=len(pieces),
            reads=2 * np.array(reads, np.int32),
            terms=2 * direction.products[0].reads.astype(np.int32),
            lanes=lanes,
            sums=aligned_zeros((THREADS, weights.size), np.int64),
            threads=THREADS,
            weights=weights.reshape(conv.groups, rows, blocks, lanes).swapaxes(1, 2).copy(),
            accumulates=accumulates,
            **destination(out),
        )
        writing = in_parallel(Step(write_update, update), BLOCK, weights.size)
        return UpdateSteps(update, [Step(correlate, update)], [writing])


def _staging(end: End, offsets: Array, spare: int) -> Places:
    """Each place's offset among pairs of samples. Neurons that others feed go to `spare`."""
    table = by_place(end.places, offsets, end.size)
    return 2 * np.where(table == NOWHERE, np.int32(spare), table)


@inline
def _stage(values: Any, size: int, staging: Any, image: Any, shift: int, bits: int) -> None:
    """Copy one sample's digits into an image, or its whole values if `shift` is negative."""
    if shift < 0:
        for k in range(size):
            image[staging[k]] = values[k]
    else:
        for k in range(size):
            image[staging[k]] = scalar_digit(values[k], shift, bits)


@inline
def _correlate(u: Correlation, zero: Vector, lanes: int, run: int, shift: int, thread: int) -> None:
    """Add the products to the thread's 64-bit sums, `run` positions at a time to fit 32 bits."""
    image, sums = u.image + thread * u.image_stride, u.sums + thread * u.sums_stride
    for index in range(u.piece_count):
        piece = u.pieces + PIECE * index
        errors = u.errors + (thread * u.errors_stride + piece[4])
        for first in range(0, piece[3], run):
            count, matrix = min(run, piece[3] - first), errors + 2 * lanes * first
            for row in range(0, piece[1], TILE):
                reads = u.reads + (piece[0] + row)
                tile = sum_tile(zero, lanes, image, reads, u.terms + first, count, matrix)
                for k in range(TILE):
                    at = piece[5] + (row + k) * lanes
                    store(sums, at, load(sums, at, zero) + (cast(tile[k], np.int64) << shift))


@Kernel
def correlate(u: Correlation, start: int, stop: int, tick: int, thread: int) -> None:
    image, errors = u.image + thread * u.image_stride, u.errors + thread * u.errors_stride
    for first in range(start, stop, 2):
        second = min(first + 1, stop - 1)
        pre_peak = post_peak = 0
        for row in range(first, second + 1):
            pre_peak |= greatest_magnitude(u.pre + row * u.pre_stride, u.pre_size)
            post_peak |= greatest_magnitude(u.post + row * u.post_stride, u.post_size)
        pre_bits, post_bits = (15 if pre_peak < 2**15 else 12), (15 if post_peak < 2**15 else 12)
        most = min(pre_peak, 2**pre_bits - 1) * min(post_peak, 2**post_bits - 1)
        for pre_shift in range(0, 32 if most else 0, pre_bits):
            for post_shift in range(0, 32, post_bits):
                if pre_peak >> pre_shift == 0 or post_peak >> post_shift == 0:
                    continue
                for row in range(2):
                    pre = u.pre + (first + row) * u.pre_stride
                    post = u.post + (first + row) * u.post_stride
                    a = -1 if pre_bits == 15 else pre_shift
                    b = -1 if post_bits == 15 else post_shift
                    if first + row > second:  # pair an odd last sample with errors of 0
                        post, b = post + -u.post_stride, 32
                    else:
                        _stage(pre, u.pre_size, u.pre_staging, image + row, a, pre_bits)
                    _stage(post, u.post_size, u.post_staging, errors + row, b, post_bits)
                run, shift = (2**30 - 1) // most, pre_shift + post_shift
                if u.lanes == HALF:
                    _correlate(u, splat(0, np.int32, HALF), HALF, run, shift, thread)
                elif u.lanes == DOUBLE:
                    _correlate(u, splat(0, np.int32, DOUBLE), DOUBLE, run, shift, thread)
                else:
                    _correlate(u, splat(0, np.int32), LANES, run, shift, thread)


@Kernel
def write_update(u: Correlation, start: int, stop: int, tick: int, thread: int) -> None:
    for k in range(start, stop):
        total = 0
        for at in range(k, u.threads * u.sums_stride, u.sums_stride):
            total += u.sums[at]
            u.sums[at] = 0
        if u.weights[k] == NOWHERE:
            continue
        if u.is_exact:
            u.totals[u.weights[k]] += total
        else:
            gradient = np.float32(total) * u.factor
            u.out[u.weights[k]] = gradient + u.out[u.weights[k]] if u.accumulates else gradient
