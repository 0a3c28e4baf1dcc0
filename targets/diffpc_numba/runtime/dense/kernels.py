"""A dense connection's kernels for a run: packing its weights, and delivering events."""

import numpy as np

from diffpc_compiler.native import CACHE_LINE, Kernel, Pointer, Struct, inline
from diffpc_compiler.native.simd import LANES, claim, load, load_first, per_cache_line, splat, store
from diffpc_numba.runtime.accumulators import Accumulator, add, add_wide
from diffpc_numba.runtime.dense.panels import Panels, place_of, prefetch_rows, recoded, stored_as
from diffpc_numba.runtime.dense.tiled_product import TiledProduct, densify, multiply_tiled
from diffpc_numba.runtime.dense.wide_product import WideProduct, is_short, sum_wide
from diffpc_numba.runtime.neurons import RECEIVED
from diffpc_numba.runtime.ports import MOST_ROWS, Port
from diffpc_numba.runtime.products import sum_rows, zero_row
from diffpc_numba.runtime.shuffles import transpose

TILED_DENSITY = 0.7
"""The share of possible events above which the tiled product beats adding rows one by one."""


class Packing(Struct):
    """A weight and its panels. Place p has row `inputs[p]`, and feeds `outputs` from `offset`."""

    weights: Pointer[np.int16]
    inputs: Pointer[np.int32]
    outputs: int
    offset: int
    width: int
    forward: Panels
    backward: Panels
    changed: Pointer[np.uint8]


class DenseDelivery(Struct):
    port: Port
    matrix: Panels
    peak: int
    """The largest magnitude of a weight."""
    accumulator: Accumulator
    tiled: TiledProduct
    wide: WideProduct


@Kernel
def pack(p: Packing, start: int, stop: int, tick: int, thread: int) -> None:
    """Pack the places `start` to `stop`, which begin on a multiple of 16."""
    line = per_cache_line(p.forward.values)
    for column in range(0, p.width, LANES):
        first, forward = column - p.offset, place_of(p.forward, 0, column)
        ahead = place_of(p.forward, 0, column + line) if column + line < p.width else forward
        if first >= 0:
            for row in range(start, stop):
                at = p.inputs[row] * p.outputs + first
                weights = load_first(p.weights, at, p.outputs - first)
                claim(ahead, row * line)
                store(forward, row * line, recoded(forward, weights))
        else:
            for row in range(start, stop):
                for k in range(min(LANES + first, p.outputs)):
                    weight = p.weights[p.inputs[row] * p.outputs + k]
                    forward[row * line + k - first] = stored_as(p.forward, k - first, weight)
        for row in range(start, stop if p.backward.rows else start, LANES):
            transpose(forward + row * line, line, place_of(p.backward, column, row), line)


@inline
def tiled_cost(matrix: Panels, samples: int) -> int:
    """The events that could be delivered one by one in the time of the tiled product."""
    return int(TILED_DENSITY * (samples + 3) * matrix.rows)


@inline
def _deliver_wide(s: DenseDelivery, row: int, thread: int) -> None:
    a, sums = s.accumulator, sum_wide(s.wide, s.port, row, s.matrix, s.peak, thread)
    for column in range(0, a.stride, LANES):
        add_wide(a, row * a.stride + column, load(sums, column))


@inline
def _deliver_tiled(s: DenseDelivery, start: int, stop: int, short: int, thread: int) -> None:
    a, line, slot = s.accumulator, per_cache_line(s.matrix.values), thread * MOST_ROWS - start
    for row in range(start, stop):
        densify(s.tiled, s.port, row, slot + row)
    for column in range(0, a.stride, line):
        width = min(line, a.stride - column)
        multiply_tiled(s.tiled, s.matrix, stop - start, column, width, thread)
        for row in range(start, stop):
            for k in range(0, width if short >> row - start & 1 else 0, LANES):
                sums = load(s.tiled.sums, (slot + row) * CACHE_LINE + k)
                add(a, row * a.stride + column + k, sums)


@Kernel
def deliver(s: DenseDelivery, start: int, stop: int, tick: int, thread: int) -> None:
    """Deliver events. Each adds its row of the matrix, so zeros and silent neurons cost nothing."""
    port, a, matrix, line = s.port, s.accumulator, s.matrix, per_cache_line(s.matrix.values)
    short = events = 0  # `short` has a bit for each sample that takes the 16-bit product
    for row in range(start, stop):
        if port.count[row]:
            a.status[row] = RECEIVED
            if is_short(port, row, s.peak):
                short, events = short | 1 << row - start, events + port.count[row]
            else:
                _deliver_wide(s, row, thread)
    if a.stride > LANES and events > tiled_cost(matrix, stop - start):
        _deliver_tiled(s, start, stop, short, thread)
        return
    column, share = 0, matrix.rows // (stop - start) + 1 if events > matrix.rows else 0
    # Panel by panel, so that each stays in cache for all samples.
    while short and column < a.stride:
        panel, whole = place_of(matrix, 0, column), a.stride - column >= line
        for row in range(start, stop):
            if share and column + line < a.stride:
                prefetch_rows(
                    matrix, column + line, (row - start) * share, (row - start + 1) * share
                )
            if short >> row - start & 1:
                at, count, to = row * port.stride, port.count[row], row * a.stride + column
                listed = port.places + at, port.pairs + at, count, port.factors[row]
                if whole:
                    add(a, to, sum_rows(zero_row(panel, np.int32), panel, *listed))
                else:
                    add(a, to, sum_rows(splat(0, np.int32), panel, *listed))
        column += line if whole else LANES
