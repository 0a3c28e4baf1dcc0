"""A convolution's kernels. They follow tables of offsets, and know nothing of its geometry.

Values too large for a 16-bit product, or for its 32-bit sums, are taken a few bits at a time.
"""

from typing import Any

import numpy as np

from diffpc_compiler.native import Kernel, Pointer, Struct, has_cpu_feature, inline, padded
from diffpc_compiler.native.simd import HALF, LANES, Vector, cast, load, opaque, splat, store
from diffpc_numba.runtime.accumulators import Accumulator, add, add_one, add_wide
from diffpc_numba.runtime.links import NOWHERE
from diffpc_numba.runtime.neurons import RECEIVED
from diffpc_numba.runtime.ports import Port
from diffpc_numba.runtime.products import add_pair_products, greatest_magnitude

TILE = 4
"""The rows of a product whose sums stay in registers together."""
DOUBLE = 2 * LANES
PIECE = 6
"""The integers that describe a piece: first row, rows, first term, terms, matrix and column."""


class Packing(Struct):
    weights: Pointer[np.int16]
    table: Pointer[np.int32]
    packed: Pointer[np.int16]


class Convolution(Struct):
    """One direction of a convolution. `sums`, `wide` and `image` have a row for each thread."""

    port: Port
    accumulator: Accumulator
    bits: int
    """The bits of a value that one pass can take."""
    dense_from: int
    """The number of events from which the dense product is faster."""
    size: int
    sums: Pointer[np.int32]
    wide: Pointer[np.int64]
    sums_stride: int
    is_in_place: int
    destinations: Pointer[np.int32]
    """Each sum's place in the accumulator. It is not read if `is_in_place`."""

    # Events. Each adds the `tap_rows` that its pixel's `targets` list to the sums.
    pixel: Pointer[np.int32]
    tap_row: Pointer[np.int32]
    column: Pointer[np.int32]
    target_starts: Pointer[np.int32]
    targets: Pointer[np.int32]
    tap_rows: Pointer[np.int16]
    tap_width: int

    # The dense product. Events are laid out in a padded image first.
    staging: Pointer[np.int32]
    image: Pointer[np.int16]
    image_stride: int
    pieces: Pointer[np.int64]
    piece_count: int
    reads: Pointer[np.int32]
    writes: Pointer[np.int32]
    terms: Pointer[np.int32]
    matrices: Pointer[np.int16]
    lanes: int
    """The columns of each matrix: `HALF`, `LANES` or `DOUBLE`."""
    is_one_product: int
    """Whether there is one product. It then stores its sums, as it rewrites any spare lanes."""


def lanes_for(columns: int) -> int:
    """Only AVX-512 has the registers for a tile that is two vectors wide."""
    if padded(columns, LANES) % DOUBLE == 0 and has_cpu_feature("avx512bw"):
        return DOUBLE
    return HALF if columns <= HALF else LANES


@Kernel
def pack(g: Packing, start: int, stop: int, tick: int, thread: int) -> None:
    for k in range(start, stop):
        g.packed[k] = 0 if g.table[k] == NOWHERE else g.weights[g.table[k]]


@inline
def scalar_digit(value: int, shift: int, bits: int) -> int:
    digit = abs(value) >> shift & (1 << bits) - 1
    return digit if value >= 0 else -digit


@inline
def sum_tile(
    zero: Vector,
    lanes: int,
    image: Pointer[np.int16],
    reads: Pointer[np.int32],
    terms: Pointer[np.int32],
    count: int,
    matrix: Pointer[np.int16],
) -> tuple[Vector, Vector, Vector, Vector]:
    """For `TILE` rows r: Σ over k of the pair at image[reads[r] + terms[k]] · pairs of row k."""
    a, b, c, d = image + reads[0], image + reads[1], image + reads[2], image + reads[3]
    sum_a = sum_b = sum_c = sum_d = zero
    k = 0
    while k < count:
        row, term, k = matrix + 2 * lanes * k, terms[k], opaque(k + 1)
        sum_a = add_pair_products(sum_a, row, a, term)
        sum_b = add_pair_products(sum_b, row, b, term)
        sum_c = add_pair_products(sum_c, row, c, term)
        sum_d = add_pair_products(sum_d, row, d, term)
    return sum_a, sum_b, sum_c, sum_d


@inline
def _multiply(c: Convolution, zero: Vector, lanes: int, image: Any, sums: Any) -> None:
    for index in range(c.piece_count):
        piece = c.pieces + PIECE * index
        terms, matrix, out = c.terms + piece[2], c.matrices + piece[4], sums + piece[5]
        for row in range(piece[0], piece[0] + piece[1], TILE):
            tile = sum_tile(zero, lanes, image, c.reads + row, terms, piece[3], matrix)
            for k in range(TILE):
                at = c.writes[row + k]
                store(out, at, tile[k] if c.is_one_product else load(out, at, zero) + tile[k])


@inline
def _sum_densely(c: Convolution, row: int, shift: int, thread: int, sums: Any) -> None:
    port, image = c.port, c.image + thread * c.image_stride
    for k in range(0, c.image_stride, LANES):
        store(image, k, splat(0, np.int16))
    places, values = port.places + row * port.stride, port.values + row * port.stride
    staging = c.staging
    for k in range(port.count[row] if shift < 0 else 0):
        image[staging[places[k]]] = values[k]
    for k in range(0 if shift < 0 else port.count[row]):
        image[staging[places[k]]] = scalar_digit(values[k], shift, c.bits)
    if c.lanes == HALF:
        _multiply(c, splat(0, np.int32, HALF), HALF, image, sums)
    elif c.lanes == DOUBLE:
        _multiply(c, splat(0, np.int32, DOUBLE), DOUBLE, image, sums)
    else:
        _multiply(c, splat(0, np.int32), LANES, image, sums)


@inline
def _sum_events(c: Convolution, row: int, shift: int, sums: Any) -> None:
    port = c.port
    for k in range(row * port.stride, row * port.stride + port.count[row]):
        place, value = port.places[k], scalar_digit(port.values[k], max(shift, 0), c.bits)
        pixel, tap_rows, out = c.pixel[place], c.tap_rows + c.tap_row[place], sums + c.column[place]
        for j in range(c.target_starts[pixel], c.target_starts[pixel + 1]):
            tap_row, to = tap_rows + c.targets[2 * j], out + c.targets[2 * j + 1]
            for i in range(0, c.tap_width, HALF):
                store(to, i, load(to, i, HALF) + cast(load(tap_row, i, HALF), np.int32) * value)


@Kernel
def convolve(c: Convolution, start: int, stop: int, tick: int, thread: int) -> None:
    port, a = c.port, c.accumulator
    sums, wide = c.sums + thread * c.sums_stride, c.wide + thread * c.sums_stride
    for row in range(start, stop):
        count, at = port.count[row], row * a.stride
        if count == 0:
            continue
        a.status[row] = RECEIVED
        peak, shift = greatest_magnitude(port.values + row * port.stride, count), 0
        is_short = peak >> c.bits == 0
        while peak >> shift:
            if count >= c.dense_from:
                _sum_densely(c, row, -1 if is_short else shift, thread, sums)
            else:
                _sum_events(c, row, shift, sums)
            store(sums, c.size, splat(0, np.int32))
            for i in range(0, c.size, LANES):  # every sum is left at 0 for the next sample
                part = load(sums, i)
                store(sums, i, splat(0, np.int32))
                if is_short and c.is_in_place:
                    add(a, at + i, part)
                else:
                    store(wide, i, load(wide, i) + (cast(part, np.int64) << shift))
            shift += c.bits
        if c.is_in_place and not is_short:
            for i in range(0, c.size, LANES):
                add_wide(a, at + i, load(wide, i))
                store(wide, i, splat(0, np.int64))
        for i in range(0 if c.is_in_place else c.size):
            add_one(a, at + c.destinations[i], wide[i])
            wide[i] = 0
