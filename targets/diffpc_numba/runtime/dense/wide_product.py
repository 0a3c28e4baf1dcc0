"""The wide product: events times a matrix, if a value or a sum is too large for the 16-bit one."""

from typing import Any

import numpy as np

from diffpc_compiler.native import THREADS, Pointer, Struct, aligned_zeros, inline
from diffpc_compiler.native.simd import (
    LANES,
    any_of,
    cast,
    first_lanes,
    load,
    opaque,
    per_cache_line,
    splat,
    store,
    total,
    where,
)
from diffpc_numba.runtime.dense.panels import DIGIT, Panels, place_of
from diffpc_numba.runtime.ports import Port, append, new_port
from diffpc_numba.runtime.products import SHORT, digit, greatest_magnitude, sum_rows, zero_row

SUM_LIMIT = 2**31 - 1
LONGEST = 1 << 20
"""The length from which a list's 16-bit values could overflow a 32-bit lane when totalled."""
LEAST_RUN = 32
"""The fewest products that a 32-bit sum must hold. Digits are narrowed until it does."""


class WideProduct(Struct):
    """Scratch memory, with a row for each thread."""

    digits: Port
    sums: Pointer[np.int64]
    width: int


def new_wide(matrix: Panels) -> WideProduct:
    width = matrix.get("plane") // matrix.get("rows")
    sums = aligned_zeros((THREADS, width), np.int64)
    return WideProduct(digits=new_port(THREADS, matrix.get("rows")), sums=sums, width=width)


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
def sum_wide(w: WideProduct, lists: Port, row: int, matrix: Panels, peak: int, thread: int) -> Any:
    """Sum digits of the values times planes of the matrix, in runs that 32-bit sums can hold.

    It returns the thread's scratch memory, with a 64-bit sum for each column.
    """
    at, count, sums = row * lists.stride, lists.count[row], w.sums + thread * w.width
    greatest = max(1, greatest_magnitude(lists.values + at, count))
    bits, budget, shift = DIGIT, SUM_LIMIT // min(peak, SHORT), 0
    while min(greatest, (1 << bits) - 1) * min(count + 1, LEAST_RUN) > budget:
        bits -= 1
    run = budget // min(greatest, (1 << bits) - 1) & -2
    for column in range(0, w.width, LANES):
        store(sums, column, splat(0, np.int64))
    while greatest >> shift:
        listed = _list_digits(w.digits, thread, lists, row, shift, bits)
        places = w.digits.places + thread * w.digits.stride
        pairs = w.digits.pairs + thread * w.digits.stride
        for k in range(0, listed, run):
            length, factors, plane = min(run, listed - k), 0, 0
            for j in range(k, k + length):
                factors += pairs[j]
            while peak >> plane * DIGIT:
                for column in range(0, w.width, per_cache_line(matrix.values)):
                    panel = place_of(matrix, 0, column) + plane * matrix.plane
                    zero = zero_row(panel, np.int32)
                    narrow = sum_rows(zero, panel, places + k, pairs + k, length, factors)
                    part = cast(narrow, np.int64)
                    store(sums, column, load(sums, column, zero) + (part << shift + plane * DIGIT))
                plane += 1
        shift += bits
    return sums


@inline
def _list_digits(digits: Port, thread: int, lists: Port, row: int, shift: int, bits: int) -> int:
    """List one digit of each of the row's values. Most high digits are 0, and are left out."""
    at, count, to, listed = row * lists.stride, lists.count[row], thread * digits.stride, 0
    for k in range(0, count, LANES):
        part = digit(where(first_lanes(count - k), load(lists.values, at + k), 0), shift, bits)
        listed = append(digits, thread, listed, k, part)
    for k in range(to, to + listed):
        digits.places[k], digits.pairs[k] = lists.places[at + digits.places[k]], digits.values[k]
    digits.places[to + listed] = digits.pairs[to + listed] = 0
    return listed
