"""A list of events times a panel, when a value or a sum is too large for the 16-bit product."""

import numpy as np

from diffpc_compiler.native.kernel import inline
from diffpc_compiler.native.simd import (
    LANES,
    Vector,
    any_of,
    cast,
    first_lanes,
    load,
    opaque,
    splat,
    store,
    total,
    where,
)
from diffpc_numba.runtime.panels import DIGIT, Panels, place_of, zero_row
from diffpc_numba.runtime.ports import Port
from diffpc_numba.runtime.products import SHORT, digit, greatest_magnitude, sum_rows

SUM_LIMIT = 2**31 - 1
LONGEST = 1 << 20
"""A lane of 32 bits can total the 16-bit values of a list that is shorter than this."""
LEAST_RUN = 32
"""Digits are made small enough that 32 bits hold the sum of this many products."""


@inline
def is_short(lists: Port, row: int, peak: int) -> bool:
    """Whether the 16-bit product can take this list, if no value in the matrix exceeds `peak`.

    If so, its `pairs` and `factors` are ready.
    """
    at, count, k = row * lists.stride, lists.count[row], 0
    size = factors = greatest = splat(0, np.int32)
    while k < count:
        value = where(first_lanes(count - k), load(lists.values, at + k), 0)
        store(lists.pairs, at + k, value)
        size, factors, greatest = size + abs(value), factors + value, greatest | abs(value)
        k = opaque(k + LANES)
    lists.factors[row] = total(factors)
    is_small = peak <= SHORT and count < LONGEST and not any_of(greatest > SHORT)
    return is_small and total(size) * peak <= SUM_LIMIT


@inline
def sum_widely(lists: Port, row: int, matrix: Panels, column: int, peak: int) -> Vector:
    """Digits of the values times planes of the matrix, in runs that 32-bit sums can hold."""
    at, count = row * lists.stride, lists.count[row]
    places, values, pairs = lists.places + at, lists.values + at, lists.pairs + at
    greatest, budget = max(1, greatest_magnitude(values, count)), SUM_LIMIT // min(peak, SHORT)
    bits, sums, shift = DIGIT, zero_row(matrix.values, np.int64), 0
    while min(greatest, (1 << bits) - 1) * min(count + 1, LEAST_RUN) > budget:
        bits -= 1
    run = budget // min(greatest, (1 << bits) - 1) & -2
    while greatest >> shift:
        for k in range(0, count, LANES):
            store(pairs, k, digit(where(first_lanes(count - k), load(values, k), 0), shift, bits))
        panel, plane_shift = place_of(matrix, 0, column), 0
        while peak >> plane_shift:
            for k in range(0, count, run):
                zero, length, factors = zero_row(panel, np.int32), min(run, count - k), 0
                for j in range(k, k + length):
                    factors += pairs[j]
                part = sum_rows(zero, panel, places + k, pairs + k, length, factors)
                sums += cast(part, np.int64) << shift + plane_shift
            panel, plane_shift = panel + matrix.plane, plane_shift + DIGIT
        shift += bits
    return sums
