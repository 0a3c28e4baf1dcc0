"""The tiled product: nearly full event lists times a matrix. Four lists share each load."""

import numpy as np

from diffpc_compiler.native import CACHE_LINE, THREADS, Pointer, Struct, aligned_zeros, inline
from diffpc_compiler.native.simd import LANES, load, opaque, per_cache_line, splat, store
from diffpc_numba.runtime.dense.panels import Panels, place_of, recoded
from diffpc_numba.runtime.ports import MOST_ROWS, Port
from diffpc_numba.runtime.products import add_pair_products
from diffpc_numba.runtime.shuffles import zipped

DEPTH = 256
"""The rows of the matrix in one block, which stays in the L1 cache."""


class TiledProduct(Struct):
    """Scratch memory, with a part for each thread."""

    vectors: Pointer[np.int16]
    """Each event list as a dense vector."""
    stride: int
    paired: Pointer[np.int16]
    """`DEPTH` rows of `LANES` columns, with each two rows interleaved."""
    sums: Pointer[np.int32]
    """A row of a panel for each list, `CACHE_LINE` apart."""


def new_tiled_product(matrix: Panels) -> TiledProduct:
    stride = matrix.get("rows") + 2 * LANES
    return TiledProduct(
        vectors=aligned_zeros((THREADS * MOST_ROWS, stride), np.int16),
        stride=stride,
        paired=aligned_zeros((THREADS, DEPTH * LANES), np.int16),
        sums=aligned_zeros((THREADS, MOST_ROWS, CACHE_LINE), np.int32),
    )


@inline
def densify(c: TiledProduct, lists: Port, row: int, slot: int) -> None:
    """Scatter an event list, whose `pairs` are ready, into the dense vector in this slot."""
    vector, count = c.vectors + slot * c.stride, lists.count[row]
    places, pairs = lists.places + row * lists.stride, lists.pairs + row * lists.stride
    for k in range(0, c.stride, LANES):
        store(vector, k, splat(0, np.int16))
    for k in range(0, count, LANES):
        if k + LANES <= count and places[k + LANES - 1] - places[k] == LANES - 1:
            store(vector, places[k], load(pairs, k))  # as places only ever rise
        else:
            for j in range(k, min(k + LANES, count)):
                vector[places[j]] = pairs[j]


@inline
def multiply_tiled(
    c: TiledProduct, matrix: Panels, rows: int, column: int, width: int, thread: int
) -> None:
    """Multiply the thread's first `rows` vectors by these columns of one panel, into `sums`."""
    paired, zero = c.paired + thread * DEPTH * LANES, splat(0, np.int32)
    for first in range(0, matrix.rows, DEPTH):
        count = min(DEPTH, matrix.rows - first)
        for left in range(0, width, LANES):
            strip = place_of(matrix, first, column + left)
            for k in range(0, count, 2):
                upper = recoded(strip, load(strip, k * per_cache_line(strip)))
                lower = recoded(strip, load(strip, (k + 1) * per_cache_line(strip)))
                store(paired, k * LANES, zipped(upper, lower))
            for slot in range(thread * MOST_ROWS, thread * MOST_ROWS + rows, 4):
                a = c.vectors + (slot * c.stride + first)
                b, d, e = a + c.stride, a + 2 * c.stride, a + 3 * c.stride
                sum_a = sum_b = sum_d = sum_e = zero
                k = 0
                while k < count:
                    for j in (k, k + 2):
                        pairs = paired + j * LANES
                        sum_a = add_pair_products(sum_a, pairs, a, j)
                        sum_b = add_pair_products(sum_b, pairs, b, j)
                        sum_d = add_pair_products(sum_d, pairs, d, j)
                        sum_e = add_pair_products(sum_e, pairs, e, j)
                    k = opaque(k + 4)
                at = slot * CACHE_LINE + left
                for part in (sum_a, sum_b, sum_d, sum_e):
                    store(c.sums, at, load(c.sums, at) + part if first else part)
                    at += CACHE_LINE
