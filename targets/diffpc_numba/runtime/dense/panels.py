"""A matrix stored as panels of columns, so that a row of a panel is one cache line."""

from typing import Any

import numpy as np

from diffpc_compiler.native import CACHE_LINE, Pointer, Struct, aligned_zeros, inline, padded
from diffpc_compiler.native.primitive import Emitter, Value, VectorType, primitive
from diffpc_compiler.native.simd import LANES, opaque, per_cache_line, prefetch
from diffpc_numba.runtime.shuffles import BIAS, flip_bias

DIGIT = 15
"""The bits in one plane. A matrix of 32-bit values is stored as three planes of 16-bit ones."""


class Panels(Struct):
    """A matrix of 8-bit or 16-bit values."""

    values: Pointer[Any]
    rows: int
    plane: int
    """The distance from one plane to the next."""


def new_panels(rows: int, columns: int, dtype: Any, planes: int = 1) -> Panels:
    rows, size = padded(rows, LANES), np.dtype(dtype).itemsize
    plane = rows * padded(columns, CACHE_LINE // size)
    values = aligned_zeros(planes * plane, dtype)
    if size == 1:
        values[::2] = -BIAS
    return Panels(values=values, rows=rows, plane=plane)


@primitive(lambda panel, values: VectorType(panel.dtype, values.lanes))
def recoded(e: Emitter, panel: Value, values: Value) -> Any:
    """`recoded(panel, values)`: values from an even column on, to or from the stored form."""
    return flip_bias(e, e.vector(values, e.result))


@inline
def stored_as(matrix: Panels, column: int, value: int) -> int:
    is_biased = per_cache_line(matrix.values) == CACHE_LINE and column % 2 == 0
    return value ^ -BIAS if is_biased else value


@inline
def place_of(matrix: Panels, row: int, column: int) -> Pointer[Any]:
    width: int = per_cache_line(matrix.values)
    return matrix.values + ((column & -width) * matrix.rows + row * width + (column & width - 1))


@inline
def prefetch_rows(matrix: Panels, column: int, first: int, last: int) -> None:
    """Prefetch rows of a column's panel, as the hardware cannot predict the order of events."""
    row, panel = first, place_of(matrix, 0, column)
    while row < min(last, matrix.rows):
        prefetch(panel, row * per_cache_line(panel))
        row = opaque(row + 1)
