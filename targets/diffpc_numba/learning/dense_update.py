"""A dense connection's update, Σ post · preᵀ.

Each presynaptic neuron's row of it is a weighted sum of the samples' `post`. So the samples in
which the neuron was active are a list of events, much as in a delivery. Neighbouring pixels are
active together, so each two neurons share one list of samples.
"""

from collections.abc import Callable, Mapping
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
    in_parallel,
    inline,
)
from diffpc_compiler.native.simd import (
    LANES,
    Vector,
    any_of,
    cast,
    claim,
    largest,
    load,
    load_first,
    maximum,
    opaque,
    per_cache_line,
    splat,
    store,
    store_first,
)
from diffpc_numba.learning.updates import UpdateSteps, WeightUpdate, destination
from diffpc_numba.runtime.dense.kernels import Packing, pack
from diffpc_numba.runtime.dense.link import DenseLink
from diffpc_numba.runtime.dense.panels import (
    DIGIT,
    Panels,
    new_panels,
    place_of,
    prefetch_rows,
    recoded,
    stored_as,
)
from diffpc_numba.runtime.dense.wide_product import WideProduct, is_short, new_wide, sum_wide
from diffpc_numba.runtime.links import Array
from diffpc_numba.runtime.ports import MOST_ROWS, Port, new_port
from diffpc_numba.runtime.products import (
    SHORT,
    add_two_rows,
    column_sums,
    digit,
    greatest_magnitude,
    zero_row,
)
from diffpc_numba.runtime.shuffles import compress, transpose

LINE = 32
"""The columns in a panel of 16-bit values."""


class Operand(Struct):
    """`pre` or `post`: the register, and a copy of the whole batch, as tiles reuse its rows."""

    register: Pointer[np.int32]
    stride: int
    size: int
    copy: Panels
    peaks: Pointer[np.int32]


class SumArguments(Struct):
    samples: int
    pre: Operand
    post: Operand
    lists: Port
    """Each input's list of active samples. A thread has `MOST_ROWS` lists."""
    wide: WideProduct
    block: Pointer[np.int16]
    """Scratch memory for transposing: 16 × 16 entries of each plane, for each thread."""
    inputs: Pointer[np.int32]
    out: Pointer[np.float32]
    totals: Pointer[np.int64]
    is_exact: int
    window: int
    """The size of each thread's own part of `out` in a fused step, and otherwise 0."""
    factor: float
    accumulates: int


def new_operand(register: Array, size: int) -> Operand:
    return Operand(
        register=register,
        stride=register.strides[0] // register.itemsize,
        size=size,
        copy=new_panels(len(register), size, np.int16, planes=3),
        peaks=aligned_zeros(len(register), np.int32),
    )


class DenseUpdate(WeightUpdate[DenseLink]):
    def summing(self, pre: Array, post: Array, out: Array, *, accumulates: bool) -> UpdateSteps:
        return self._summing(pre, post, [], accumulates=accumulates, **destination(out))

    def fused_step(
        self, pre: Array, post: Array, stepping: Callable[[Array], Step], weight: Array
    ) -> UpdateSteps | None:
        """The fused step, a few inputs at a time while in cache. `stepping` is given their sums."""
        if not np.array_equal(self.link.inputs, np.arange(len(self.link.source))):
            return None
        windows = aligned_zeros((THREADS, MOST_ROWS * (len(weight) + 2)), np.float32)
        after = [stepping(windows), Step(pack, self.link.packing_arguments(weight))]
        steps = self._summing(pre, post, after, out=windows, window=windows.shape[1])
        return steps._replace(per_batch=[*steps.per_batch, *self.link.after_packing()])

    def repacking(self, weights: Mapping[str, Array], changed: Mapping[str, Array]) -> list[Step]:
        if (name := self.link.connection.weight or "") not in changed:
            return self.link.packing(weights)
        packing = self.link.packing_arguments(weights[name], changed=changed[name])
        repacking = in_parallel(Step(repack, packing), 64 * LANES, len(self.link.source))
        return [repacking, *self.link.after_packing()]

    def _summing(self, pre: Array, post: Array, after: list[Step], **fields: Any) -> UpdateSteps:
        link, c = self.link, self.link.connection
        errors = new_operand(post[:, c.offset :], c.operator.outputs)
        update = SumArguments(
            pre=new_operand(pre, len(link.source)),
            post=errors,
            lists=new_port(THREADS * MOST_ROWS, len(pre)),
            wide=new_wide(errors.get("copy")),
            block=aligned_zeros((THREADS, 3, LANES, LANES), np.int16),
            inputs=link.inputs,
            **fields,
        )
        summing = link.over_source(in_order([Step(sum_update, update), *after]))
        return UpdateSteps(update, [Step(copy_operands, update)], [summing])


@Kernel
def repack(p: Packing, start: int, stop: int, tick: int, thread: int) -> None:
    """Pack only the weights that differ, because each write costs a cache miss in Wᵀ."""
    for row in range(start, stop):
        if not p.changed[p.inputs[row]]:
            continue
        weights = p.weights + p.inputs[row] * p.outputs
        for first in range(p.offset & -LANES, p.width, LANES):
            packed = place_of(p.forward, row, first)
            wanted = load_first(
                weights, first - p.offset, p.width - first if first >= p.offset else 0
            )
            if first >= p.offset and not any_of(recoded(packed, wanted) != load(packed, 0)):
                continue
            for column in range(max(first, p.offset), min(first + LANES, p.width)):
                weight = weights[column - p.offset]
                if packed[column - first] != stored_as(p.forward, column, weight):
                    packed[column - first] = stored_as(p.forward, column, weight)
                    if p.backward.rows:
                        place_of(p.backward, column, row)[0] = stored_as(p.backward, row, weight)


@inline
def sum_rows_twice(
    panel: Pointer[np.int16],
    places: Pointer[np.int32],
    first: Pointer[np.int16],
    second: Pointer[np.int16],
    count: int,
) -> tuple[Vector, Vector]:
    """`sum_rows` for two lists of factors, which share each load and shuffle."""
    one = other = zero = zero_row(panel, np.int32)
    k, stride = 0, per_cache_line(panel)
    while k < count:
        a, b = load(panel, places[k] * stride, zero), load(panel, places[k + 1] * stride, zero)
        one, other = add_two_rows(one, a, b, first, k), add_two_rows(other, a, b, second, k)
        k = opaque(k + 2)
    return column_sums(one, panel, 0), column_sums(other, panel, 0)


@inline
def _copy_row(f: Operand, row: int, sample: int) -> None:
    """Copy a row into 16-bit panels, which halves the bytes that other threads must fetch."""
    values, peaks = f.register + row * f.stride, splat(0, np.int32)
    for column in range(0, f.size, LANES):
        part = load_first(values, column, f.size - column)
        store(place_of(f.copy, sample, column), 0, part)
        claim(place_of(f.copy, sample + 2, column), 0)
        peaks = maximum(peaks, abs(part))
    peak = largest(peaks)
    either = max(peak, f.peaks[sample])  # planes that the last batch used must be cleared
    for plane in range(0 if either <= SHORT else 3 if either >> 2 * DIGIT else 2):
        for column in range(0, f.size, LANES):
            part = digit(load_first(values, column, f.size - column), plane * DIGIT, DIGIT)
            store(place_of(f.copy, sample, column), plane * f.copy.plane, part)
    f.peaks[sample] = peak


@Kernel
def copy_operands(u: SumArguments, start: int, stop: int, tick: int, thread: int) -> None:
    for row in range(start, stop):
        sample = (tick + row) % u.samples
        _copy_row(u.post, row, sample)
        if u.post.peaks[sample]:
            _copy_row(u.pre, row, sample)


@inline
def _across_samples(block: Pointer[np.int16], planes: int, neuron: int) -> Vector:
    pre = cast(load(block, neuron * LANES), np.int32)
    for plane in range(1, planes):
        pre += cast(load(block, (plane * LANES + neuron) * LANES), np.int32) << plane * DIGIT
    return pre


@inline
def _list_samples(u: SumArguments, start: int, stop: int, thread: int) -> None:
    """List, for each pair of inputs, the samples in which one is active and `post` is not 0."""
    lists, block, copy = u.lists, u.block + thread * 3 * LANES * LANES, u.pre.copy
    planes = 1 if greatest_magnitude(u.pre.peaks, u.samples) <= SHORT else 3
    for neuron in range(start, stop, LANES):
        first = thread * MOST_ROWS + neuron - start
        store(lists.count, first, splat(0, np.int32))
        for sample in range(0, u.samples, LANES):
            if stop < u.pre.size and neuron == start:
                prefetch_rows(copy, stop, sample, sample + LANES)
            for plane in range(planes):
                source = place_of(copy, sample, neuron) + plane * copy.plane
                transpose(source, LINE, block + plane * LANES * LANES, LANES)
            has_error = load_first(u.post.peaks, sample, u.samples - sample) != 0
            for k in range(0, LANES, 2):
                one = _across_samples(block, planes, k)
                other = _across_samples(block, planes, k + 1)
                active, row = has_error & (one | other != 0), first + k
                count, at = lists.count[row], row * lists.stride
                compress(lists.places + at, lists.values + at, count, sample, one, active)
                at += lists.stride
                count = compress(lists.places + at, lists.values + at, count, sample, other, active)
                lists.count[row] = lists.count[row + 1] = count


@inline
def _write(u: SumArguments, at: int, sums: Vector, count: int) -> None:
    if u.is_exact:
        total = load_first(u.totals, at, count, sums) + cast(sums, np.int64)
        store_first(u.totals, at, total, count)
        return
    gradient = cast(sums, np.float32) * u.factor
    if u.accumulates:
        gradient += load_first(u.out, at, count, sums)
    store_first(u.out, at, gradient, count)


@inline
def _row_of(u: SumArguments, start: int, neuron: int, thread: int) -> int:
    if u.window:
        return thread * u.window + (neuron - start) * u.post.size
    return int(u.inputs[neuron]) * u.post.size


@Kernel
def sum_update(u: SumArguments, start: int, stop: int, tick: int, thread: int) -> None:
    _list_samples(u, start, stop, thread)
    lists, base, post = u.lists, thread * MOST_ROWS - start, u.post.copy
    outputs, peak, short = u.post.size, max(1, greatest_magnitude(u.post.peaks, u.samples)), 0
    for neuron in range(start, stop, 2):
        if is_short(lists, base + neuron, peak) and is_short(lists, base + neuron + 1, peak):
            short |= 1 << neuron - start
    share = 2 * (u.samples // MOST_ROWS + 1)
    for column in range(outputs - 1 & -LINE, -1, -LINE):
        # In a window, the last panel's spare lanes fall on columns that are written after it.
        panel, left = place_of(post, 0, column), LINE if u.window else outputs - column
        for neuron in range(start, stop, 2):
            if column and u.samples > LANES:
                first = (neuron - start) // 2 * share
                prefetch_rows(post, column - LINE, first, first + share)
            if short >> neuron - start & 1:
                at, count = (base + neuron) * lists.stride, lists.count[base + neuron]
                pairs = lists.pairs + at
                sums = sum_rows_twice(panel, lists.places + at, pairs, pairs + lists.stride, count)
                _write(u, _row_of(u, start, neuron, thread) + column, sums[0], left)
                if neuron + 1 < stop:
                    _write(u, _row_of(u, start, neuron + 1, thread) + column, sums[1], left)
    for neuron in range(start, stop):
        if not short >> (neuron - start & -2) & 1:
            wide = sum_wide(u.wide, lists, base + neuron, post, peak, thread)
            for column in range(0, outputs, LANES):
                at = _row_of(u, start, neuron, thread) + column
                _write(u, at, load(wide, column), outputs - column)
