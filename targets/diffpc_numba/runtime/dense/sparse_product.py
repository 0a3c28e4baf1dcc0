"""The sparse product: a masked matrix times a tile of samples, which lie across the lanes.

It is the dense link's product with the roles exchanged. Each sender's values are one row of a
panel, and each receiver lists the weights that remain, so the work follows those alone.
"""

import numpy as np
from numpy.typing import NDArray

from diffpc_compiler.native import (
    CACHE_LINE,
    THREADS,
    Kernel,
    Pointer,
    Struct,
    aligned_zeros,
    inline,
    padded,
    run_step,
)
from diffpc_compiler.native.simd import LANES, load, opaque, per_cache_line, store
from diffpc_numba.runtime.accumulators import add
from diffpc_numba.runtime.dense.kernels import DenseDelivery, tiled_cost
from diffpc_numba.runtime.dense.panels import Panels, place_of, stored_as
from diffpc_numba.runtime.dense.tiled_product import densify
from diffpc_numba.runtime.dense.wide_product import is_short
from diffpc_numba.runtime.neurons import RECEIVED
from diffpc_numba.runtime.ports import MOST_ROWS
from diffpc_numba.runtime.products import add_two_rows, column_sums, zero_row
from diffpc_numba.runtime.shuffles import transpose

ENTRY_COST, NEURON_COST, COPY_COST = 42, 400, 100
"""Measured times, in units of what the dense product takes for one weight and one event: a tile's
for each entry, a tile's for each sender or receiver, and that of copying an entry's weight."""
GAIN, LAST_GAIN, IS_CURRENT, ACCOUNT = 0, 1, 2, CACHE_LINE // 8
"""A thread's account. A gain is the events by which its tiles have passed `least_events`, since
the weights last changed, or between their last two changes."""


class SparseMatrix(Struct):
    """Lists of the weights that remain. Receivers go in couples, whose lists are equally long.

    A couple's entries run from `starts[couple]`: two of one receiver, two of the other, and so on.
    """

    couples: int
    receivers: Pointer[np.int32]
    starts: Pointer[np.int64]
    senders: Pointer[np.int32]
    """Each entry's row of the samples' panel, as an offset. Padding names a row of zeros."""
    weights: Pointer[np.int16]
    weights_stride: int
    """Each thread has its own copy, which it takes from the dense panels when it needs it."""
    least_events: int
    """The events in a tile at which this and the dense product take equally long."""
    copy_events: int
    """The events that the dense product delivers in the time that one copy takes."""
    accounts: Pointer[np.int64]
    threads: int
    samples: Pointer[np.int16]
    samples_stride: int
    sums: Pointer[np.int32]
    sums_stride: int


class SparseDelivery(Struct):
    matrix: SparseMatrix
    dense: DenseDelivery
    fallback: Pointer[np.int64]
    """The step that runs `dense`."""


def new_sparse_matrix() -> SparseMatrix:
    """A matrix with no pattern yet, which no tile has events enough to use."""
    accounts, never = aligned_zeros((THREADS, ACCOUNT), np.int64), np.iinfo(np.int64).max
    return SparseMatrix(accounts=accounts, threads=THREADS, least_events=never)


def list_weights(matrix: SparseMatrix, present: NDArray[np.bool_]) -> None:
    """Give the matrix its pattern, `[receivers, senders]`, which is padded as the panels are."""
    columns, rows = present.shape
    counts = np.count_nonzero(present, axis=1)
    # Sorted so that a couple needs little padding, but by panel so that copying stays in cache.
    order = np.lexsort((-counts, np.arange(columns) // CACHE_LINE))
    counts = counts[order]
    starts = np.concatenate([[0], np.cumsum(2 * (counts[::2] + 1 & -2))])
    rank, sender = np.divmod(np.flatnonzero(present[order]), rows)
    nth = np.arange(len(rank)) - (np.cumsum(counts) - counts)[rank]
    senders = np.full(starts[-1], rows * MOST_ROWS, np.int32)
    senders[starts[rank >> 1] + (nth >> 1) * 4 + (rank & 1) * 2 + (nth & 1)] = sender * MOST_ROWS
    samples = aligned_zeros((THREADS, (rows + 1) * MOST_ROWS), np.int16)
    matrix.set(
        couples=columns // 2,
        receivers=order.astype(np.int32),
        starts=starts,
        senders=senders,
        weights=aligned_zeros((THREADS, padded(len(senders), MOST_ROWS)), np.int16),
        weights_stride=padded(len(senders), MOST_ROWS),
        least_events=(ENTRY_COST * len(senders) + NEURON_COST * (rows + columns)) // columns,
        copy_events=COPY_COST * len(senders) // columns,
        samples=samples,
        samples_stride=samples.shape[1],
        sums=aligned_zeros((THREADS, columns * MOST_ROWS), np.int32),
        sums_stride=columns * MOST_ROWS,
    )


@Kernel
def outdate(m: SparseMatrix, start: int, stop: int, tick: int, thread: int) -> None:
    """Note that the panels have changed. A run that never uses the lists never pays for them."""
    for each in range(m.threads):
        account = m.accounts + each * ACCOUNT
        account[LAST_GAIN], account[GAIN], account[IS_CURRENT] = account[GAIN], 0, 0


@inline
def _copy_weights(m: SparseMatrix, panels: Panels, weights: Pointer[np.int16]) -> None:
    senders, last = m.senders, (panels.rows - 1) * MOST_ROWS  # padding may have any weight
    scale = per_cache_line(panels.values) // MOST_ROWS
    for couple in range(m.couples):
        a, b = m.receivers[2 * couple], m.receivers[2 * couple + 1]
        one, other = place_of(panels, 0, a), place_of(panels, 0, b)
        k, stop = m.starts[couple], m.starts[couple + 1]
        while k < stop:
            for j in (k, k + 1):
                weights[j] = stored_as(panels, a, one[min(senders[j], last) * scale])
                weights[j + 2] = stored_as(panels, b, other[min(senders[j + 2], last) * scale])
            k = opaque(k + 4)


@inline
def _multiply(
    m: SparseMatrix, weights: Pointer[np.int16], samples: Pointer[np.int16], sums: Pointer[np.int32]
) -> None:
    """Two receivers at a time, because each multiply-add waits for the one before."""
    senders, zero = m.senders, zero_row(samples, np.int32)
    for couple in range(m.couples):
        one, other, k, stop = zero, zero, m.starts[couple], m.starts[couple + 1]
        while k < stop:
            a, b = load(samples, senders[k], zero), load(samples, senders[k + 1], zero)
            one = add_two_rows(one, a, b, weights, k)
            a, b = load(samples, senders[k + 2], zero), load(samples, senders[k + 3], zero)
            other = add_two_rows(other, a, b, weights, k + 2)
            k = opaque(k + 4)
        store(sums, m.receivers[2 * couple] * MOST_ROWS, column_sums(one, samples, 0))
        store(sums, m.receivers[2 * couple + 1] * MOST_ROWS, column_sums(other, samples, 0))


@inline
def _pays(m: SparseMatrix, account: Pointer[np.int64], events: int) -> bool:
    """Whether a tile gains, and a copy of the weights is likely to be repaid before they change."""
    if events <= m.least_events:
        return False
    account[GAIN] += events - m.least_events
    return bool(max(account[GAIN], account[LAST_GAIN]) > m.copy_events)


@inline
def _transpose_samples(
    s: DenseDelivery, start: int, stop: int, samples: Pointer[np.int16], thread: int
) -> None:
    slot, stride = thread * MOST_ROWS, s.tiled.stride
    for first in range(start, stop, LANES):
        for row in range(first, min(first + LANES, stop)):
            densify(s.tiled, s.port, row, slot + row - first)
        vectors, lanes = s.tiled.vectors + slot * stride, samples + (first - start)
        for sender in range(0, s.matrix.rows, LANES):
            transpose(vectors + sender, stride, lanes + sender * MOST_ROWS, MOST_ROWS)


@inline
def _add_sums(
    s: DenseDelivery, start: int, stop: int, sums: Pointer[np.int32], thread: int
) -> None:
    a, block = s.accumulator, s.tiled.sums + thread * MOST_ROWS * CACHE_LINE
    for first in range(start, stop, LANES):
        for column in range(0, a.stride, LANES):
            transpose(sums + (column * MOST_ROWS + first - start), MOST_ROWS, block, LANES)
            for row in range(first, min(first + LANES, stop)):
                if s.port.count[row]:
                    a.status[row] = RECEIVED
                    add(a, row * a.stride + column, load(block, (row - first) * LANES))


@Kernel
def deliver_sparse(s: SparseDelivery, start: int, stop: int, tick: int, thread: int) -> None:
    """Deliver a tile by the sparse product if that pays, and if no sum can pass 32 bits."""
    m, dense, events = s.matrix, s.dense, 0
    for row in range(start, stop):
        events += dense.port.count[row]
    account = m.accounts + thread * ACCOUNT
    suits = _pays(m, account, min(events, tiled_cost(dense.matrix, stop - start)))
    for row in range(start, stop):
        suits = suits and is_short(dense.port, row, dense.peak)
    if not suits:
        run_step(s.fallback, 0, start, stop, tick, thread)
        return
    weights, samples = m.weights + thread * m.weights_stride, m.samples + thread * m.samples_stride
    if not account[IS_CURRENT]:
        _copy_weights(m, dense.matrix, weights)
        account[IS_CURRENT] = 1
    sums = m.sums + thread * m.sums_stride
    _transpose_samples(dense, start, stop, samples, thread)
    _multiply(m, weights, samples, sums)
    _add_sums(dense, start, stop, sums, thread)
