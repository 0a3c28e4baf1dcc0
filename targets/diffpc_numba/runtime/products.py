"""Integer products on 16-bit multiply-add: a weighted sum of a few rows, and pairs of columns.

A row is one cache line of 8-bit or 16-bit values, and its sums stay in registers.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from diffpc_compiler.native import Pointer, inline
from diffpc_compiler.native.primitive import Emitter, Value, VectorType, primitive
from diffpc_compiler.native.simd import (
    LANES,
    Vector,
    first_lanes,
    largest,
    load,
    maximum,
    opaque,
    per_cache_line,
    splat,
    where,
)
from diffpc_numba.runtime.shuffles import BIAS, flip_bias, interleave

SHORT = 2**15 - 1
"""The largest value that the fast, 16-bit product takes."""
MULTIPLY_ADD = {
    "avx512bw": (32, "llvm.x86.avx512.pmaddw.d.512"),
    "avx2": (16, "llvm.x86.avx2.pmadd.wd"),
    "": (8, "llvm.x86.sse2.pmadd.wd"),
}


def _multiply_add(e: Emitter, lanes: int) -> tuple[int, str] | None:
    """The widest x86 instruction that multiplies pairs of 16-bit lanes and adds each pair."""
    architecture, features = e.cpu()
    usable = (
        (width, name)
        for feature, (width, name) in MULTIPLY_ADD.items()
        if architecture == "x86_64" and width <= lanes and feature in features | {""}
    )
    return next(usable, None)


def _add_pairs(e: Emitter, sums: Value, rows: Iterable[Any], factors: Any, name: str) -> Any:
    result = ir.VectorType(ir.IntType(32), factors.type.count // 2)
    parts = [e.call(name, result, row, factors) for row in rows]
    while len(parts) > 1:
        halves = zip(parts[::2], parts[1::2], strict=True)
        parts = [e.shuffle(a, b, range(2 * a.type.count)) for a, b in halves]
    return e.builder.add(sums.ir, parts[0])


def _add_widening(e: Emitter, sums: Value, rows: Iterable[Any], pairs: Value, index: Value) -> Any:
    """The portable form of a pair's multiply-add: two that widen 16 bits to 32, as NEON has."""
    build, result, short = e.builder, sums.ir, VectorType(types.int16, sums.type.lanes)
    for offset, row in enumerate(rows):
        element = build.gep(e.address(pairs, index, ir.IntType(16)), [ir.IntType(64)(offset)])
        factor = e.vector(Value(types.int16, build.load(element)), short)
        wide = (e.vector(Value(short, each), sums.type) for each in (row, factor))
        result = build.add(result, build.mul(*wide))
    return result


def _repeated_pair(e: Emitter, pairs: Value, index: Value, width: int) -> Any:
    pair = Value(types.int32, e.builder.load(e.address(pairs, index, ir.IntType(32)), align=2))
    repeated = e.vector(pair, VectorType(types.int32, width // 2))
    return e.builder.bitcast(repeated, ir.VectorType(ir.IntType(16), width))


def _takes_words(e: Emitter, dtype: Any, lanes: int) -> bool:
    """Whether two 8-bit columns are taken as one word, 256 · odd + even + `BIAS`.

    The sums of the words, and those of their high bytes, then give both columns' sums. Nothing
    is widened, and the shuffles are halved.
    """
    return dtype == types.int8 and lanes > LANES and _multiply_add(e, lanes) is not None


@primitive(lambda sums, *args: sums)
def add_two_rows(e: Emitter, sums: Value, a: Value, b: Value, pairs: Value, index: Value) -> Any:
    """sums + a · pairs[index] + b · pairs[index + 1], in a form that `column_sums` undoes."""
    build, lanes = e.builder, sums.type.lanes
    takes_words, instruction = _takes_words(e, a.type.dtype, lanes), _multiply_add(e, lanes)
    rows = [
        build.bitcast(row.ir, ir.VectorType(ir.IntType(16), lanes // 2))
        if takes_words
        else e.vector(Value(row.type, flip_bias(e, row.ir)), VectorType(types.int16, lanes))
        for row in (a, b)
    ]
    if instruction is None:
        return _add_widening(e, sums, rows, pairs, index)
    width, name = instruction
    parts = [
        part
        for start in range(0, rows[0].type.count, width)
        for part in interleave(e, [e.shuffle(r, r, range(start, start + width)) for r in rows], 8)
    ]
    if takes_words:
        parts += [build.ashr(words, words.type([8] * width)) for words in parts]
    return _add_pairs(e, sums, parts, _repeated_pair(e, pairs, index, width), name)


@primitive(lambda sums, *args: sums)
def add_pair_products(e: Emitter, sums: Value, row: Value, pairs: Value, index: Value) -> Any:
    """Lane k gains row[2k] · pairs[index] + row[2k + 1] · pairs[index + 1]."""
    build, lanes, zero = e.builder, sums.type.lanes, Value(types.int64, ir.IntType(64)(0))
    short = VectorType(types.int16, 2 * lanes)
    values = build.load(e.address(row, zero, e.llvm(short)), align=2)
    instruction = _multiply_add(e, 2 * lanes)
    if instruction is None:
        halves = (e.shuffle(values, values, range(k, 2 * lanes, 2)) for k in range(2))
        return _add_widening(e, sums, halves, pairs, index)
    width, name = instruction
    parts = (e.shuffle(values, values, range(k, k + width)) for k in range(0, 2 * lanes, width))
    return _add_pairs(e, sums, parts, _repeated_pair(e, pairs, index, width), name)


@primitive(lambda sums, *args: sums)
def column_sums(e: Emitter, sums: Value, panel: Value, factors: Value) -> Any:
    """Each column's sum, from `add_two_rows`' order. `factors` totals the rows' multipliers."""
    build, lanes = e.builder, sums.type.lanes
    width, _ = _multiply_add(e, lanes) or (8, "")

    def lane(word: int) -> int:
        return (word // width * 2 + word // 4 % 2) * (width // 2) + word % width // 8 * 4 + word % 4

    if not _takes_words(e, panel.type.dtype, lanes):
        return e.shuffle(sums.ir, sums.ir, [lane(column) for column in range(lanes)])
    half = lanes // 2
    words, odd = (e.shuffle(sums.ir, sums.ir, range(k, k + half)) for k in (0, half))
    bias = build.mul(e.vector(factors, VectorType(types.int32, half)), odd.type([BIAS] * half))
    even = build.sub(build.sub(words, bias), build.shl(odd, odd.type([8] * half)))
    return e.shuffle(even, odd, [lane(column // 2) + column % 2 * half for column in range(lanes)])


@primitive(lambda panel, dtype: VectorType(dtype.instance_type, 512 // panel.dtype.bitwidth))
def zero_row(e: Emitter, panel: Value, dtype: Value) -> Any:
    """`zero_row(panel, dtype)`: a zero vector with a lane for each of the panel's columns."""
    return e.llvm(e.result)(None)


@inline
def greatest_magnitude(values: Pointer[np.int32], count: int) -> int:
    peak = splat(0, np.int32)
    for k in range(0, count, LANES):
        peak = maximum(peak, abs(where(first_lanes(count - k), load(values, k), 0)))
    return int(largest(peak))


@inline
def sum_rows(
    zero: Vector,
    panel: Pointer[Any],
    places: Pointer[np.int32],
    pairs: Pointer[np.int16],
    count: int,
    factors: int,
) -> Vector:
    """Σ pairs[k] · (row places[k] of the panel), for as many columns as `zero` has int32 lanes.

    `factors` is Σ pairs[k].
    """
    sums, k, stride = zero, 0, per_cache_line(panel)
    while k < count:
        a, b = load(panel, places[k] * stride, zero), load(panel, places[k + 1] * stride, zero)
        sums = add_two_rows(sums, a, b, pairs, k)
        k = opaque(k + 2)  # unrolling would spill the sums
    return column_sums(sums, panel, factors)


@inline
def digit(value: Vector, shift: int, bits: int) -> Vector:
    """A digit of each value: `bits` bits of its magnitude from `shift` up, with its sign."""
    part = abs(value) >> shift & (1 << bits) - 1
    return where(value < 0, -part, part)
