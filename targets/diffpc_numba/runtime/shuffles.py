"""Vector shuffles: listing a vector's non-zero lanes, interleaving, and transposing a block."""

from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from diffpc_compiler.native.primitive import Emitter, Value, VectorType, primitive
from diffpc_compiler.native.simd import LANES

GROUP = 8
BIAS = 128
"""The offset that an 8-bit matrix adds to its even columns, to make them unsigned."""
INT32, INT64 = ir.IntType(32), ir.IntType(64)


def _set_bits_table(module: Any) -> Any:
    """A table that lists each byte's set bits, padded with zeros."""
    name = "set_bits"
    if name not in module.globals:
        rows = (bytes(bit for bit in range(GROUP) if byte >> bit & 1) for byte in range(256))
        table = cgutils.make_bytearray(b"".join(row.ljust(GROUP, b"\0") for row in rows))
        cgutils.global_constant(module, name, table)
    return module.globals[name]


@primitive(lambda *args: types.int64)
def compress(
    e: Emitter, places: Value, values: Value, count: Value, first: Value, vector: Value, mask: Value
) -> Any:
    """`compress(places, values, count, first, vector, mask)` adds the masked lanes to two lists.

    Lane k's place is `first + k`. It returns the new count, and may write 8 entries past that.
    With None for `values`, it lists only the places.
    """
    b, group = e.builder, VectorType(types.int32, GROUP)
    lanes = e.vector(vector, VectorType(types.int32, vector.type.lanes))
    length = e.scalar(count, types.int64)
    row = ir.VectorType(ir.IntType(8), GROUP)
    table = b.bitcast(_set_bits_table(b.module), row.as_pointer())
    for start in range(0, vector.type.lanes, GROUP):
        part = e.shuffle(lanes, lanes, range(start, start + GROUP))
        bits = e.shuffle(mask.ir, mask.ir, range(start, start + GROUP))
        byte = b.zext(b.bitcast(bits, ir.IntType(8)), INT64)
        order = b.zext(b.load(b.gep(table, [byte]), align=1), part.type)
        origin = b.add(e.vector(first, group), part.type([start] * GROUP))
        at = Value(types.int64, length)
        b.store(b.add(order, origin), e.address(places, at, part.type), align=1)
        if values.type != types.none:
            packed = part.type(ir.Undefined)
            for k in map(INT32, range(GROUP)):  # LLVM makes one variable shuffle of this
                lane = b.extract_element(part, b.extract_element(order, k))
                packed = b.insert_element(packed, lane, k)
            b.store(packed, e.address(values, at, part.type), align=1)
        length = b.add(length, b.ctpop(byte))
    return length


@primitive(lambda *args: types.none)
def transpose(
    e: Emitter, source: Value, source_stride: Value, target: Value, stride: Value
) -> None:
    """`transpose(source, its stride, target, its stride)` for 16 × 16 values of up to 32 bits."""
    b, per_lane = e.builder, 8

    def address(pointer: Value, step: Value, row: int, column: int, width: int) -> Any:
        index = b.add(b.mul(e.scalar(step, types.int64), INT64(row)), INT64(column))
        kind = e.llvm(VectorType(pointer.type.dtype, width))
        return e.address(pointer, Value(types.int64, index), kind)

    stored = VectorType(source.type.dtype, LANES)
    short = VectorType(types.int16, LANES) if stored.dtype == types.int8 else stored
    # Shuffles are cheap only within 128 bits, so loads do the one exchange that crosses them.
    for left in range(0, LANES, per_lane):
        halves = [
            b.load(address(source, source_stride, k, left, per_lane), align=1) for k in range(LANES)
        ]
        joined = (e.shuffle(halves[k], halves[k + per_lane], range(LANES)) for k in range(per_lane))
        rows = [e.vector(Value(stored, flip_bias(e, row)), short) for row in joined]
        for _ in range(3):
            pairs = zip(rows[: per_lane // 2], rows[per_lane // 2 :], strict=True)
            rows = [z for pair in pairs for z in interleave(e, pair, per_lane)]
        for k, row in enumerate(rows):
            value = e.vector(Value(short, row), VectorType(target.type.dtype, LANES))
            b.store(flip_bias(e, value), address(target, stride, left + k, 0, LANES), align=1)


@primitive(lambda a, b: VectorType(a.dtype, 2 * a.lanes))
def zipped(e: Emitter, a: Value, b: Value) -> Any:
    """Two vectors interleaved: a[0], b[0], a[1], b[1], …"""
    lanes = a.type.lanes
    return e.shuffle(a.ir, b.ir, [k + side for k in range(lanes) for side in (0, lanes)])


def flip_bias(e: Emitter, row: Any) -> Any:
    """Add or remove `BIAS` in the even columns of an 8-bit row. A wider row is left as it is."""
    if row.type.element.width != 8:
        return row
    return e.builder.xor(row, row.type([-BIAS, 0] * (row.type.count // 2)))


def interleave(e: Emitter, pair: Sequence[Any], per_lane: int) -> list[Any]:
    """Two vectors interleaved as x86 unpacks them: the low, then the high half of each run."""
    a, b = pair
    count, half = a.type.count, per_lane // 2
    low = [
        run + k + side
        for run in range(0, count, per_lane)
        for k in range(half)
        for side in (0, count)
    ]
    return [e.shuffle(a, b, [lane + start for lane in low]) for start in (0, half)]
