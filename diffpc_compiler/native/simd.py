"""Vectors for kernels, with Python's operators.

Numba widens scalar integers to 64 bits and leaves vectorising to chance. A vector keeps its lane
type, and a scalar beside it takes that type. Float operations round one by one as IEEE 754 says,
with no fused multiply-add, so they give the same bits on every CPU.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.extending import overload_method

from diffpc_compiler.formats.arithmetic import round_shift as _round_shift
from diffpc_compiler.formats.arithmetic import scale as _scale
from diffpc_compiler.formats.arithmetic import scramble as _scramble
from diffpc_compiler.formats.arithmetic import to_fixed as _to_fixed
from diffpc_compiler.native.kernel import OPTIONS, inline
from diffpc_compiler.native.primitive import Emitter, Value, VectorType, extend, primitive

LANES, HALF = 16, 8
Vector: TypeAlias = Any


def _common(*args: Any) -> VectorType | None:
    """The type in which an operation on these arguments is done, if one of them is a vector."""
    vectors = {arg for arg in args if isinstance(arg, VectorType)}
    numeric = {vector for vector in vectors if vector.dtype != types.boolean} or vectors
    return numeric.pop() if len(numeric) == 1 else None


def _mask(*args: Any) -> VectorType | None:
    common = _common(*args)
    return common and VectorType(types.boolean, common.lanes)


def _operands(e: Emitter, *values: Value) -> tuple[bool, list[Any]]:
    """Whether the operation is on floats, and its operands as vectors of one type."""
    common = _common(*(value.type for value in values))
    assert common
    return isinstance(common.dtype, types.Float), [e.vector(value, common) for value in values]


def _arithmetic(integer: str, floating: str, e: Emitter, a: Value, b: Value) -> Any:
    is_float, operands = _operands(e, a, b)
    return getattr(e.builder, floating if is_float else integer)(*operands)


def _comparison(symbol: str, e: Emitter, a: Value, b: Value) -> Any:
    is_float, operands = _operands(e, a, b)
    return (e.builder.fcmp_ordered if is_float else e.builder.icmp_signed)(symbol, *operands)


def _negate(e: Emitter, a: Value) -> Any:
    return e.builder.sub(e.llvm(a.type)(None), a.ir)


def _absolute(e: Emitter, a: Value) -> Any:
    if isinstance(a.type.dtype, types.Float):
        return e.call("llvm.fabs.{}", a.ir.type, a.ir)
    return e.call("llvm.abs.{}", a.ir.type, a.ir, ir.IntType(1)(0))


def _define_operators() -> None:
    either = [(VectorType, VectorType), (VectorType, types.Number), (types.Number, VectorType)]
    arithmetic = {
        "add": ("add", "fadd"),
        "sub": ("sub", "fsub"),
        "mul": ("mul", "fmul"),
        "truediv": ("", "fdiv"),
        "and": ("and_", ""),
        "or": ("or_", ""),
        "lshift": ("shl", ""),
        "rshift": ("ashr", ""),
        "xor": ("xor", ""),
    }
    for name, instructions in arithmetic.items():
        for form in (f"__{name}__", f"__i{name}__"):
            extend(getattr(operator, form), _common, partial(_arithmetic, *instructions), either)
    for name, symbol in {"gt": ">", "ge": ">=", "lt": "<", "eq": "==", "ne": "!="}.items():
        extend(getattr(operator, name), _mask, partial(_comparison, symbol), either)
    extend(operator.neg, _common, _negate, [(VectorType,)])
    extend(abs, _common, _absolute, [(VectorType,)])


_define_operators()


def _first(e: Emitter, count: Value, lanes: int) -> Any:
    b, like = e.builder, VectorType(types.int32, lanes)
    return b.icmp_signed("<", e.llvm(like)(list(range(lanes))), e.vector(count, like))


def making(default: int) -> tuple[Callable[..., Vector], ...]:
    """`splat`, `load` and `first_lanes`, for vectors that have `default` lanes unless told."""

    def vector(dtype: Any, lanes: Any) -> VectorType:
        if isinstance(lanes, VectorType):
            return VectorType(dtype, lanes.lanes)
        return VectorType(dtype, default if lanes is None else lanes.literal_value)

    @primitive(lambda value, dtype, lanes=None: vector(dtype.instance_type, lanes))
    def splat(e: Emitter, value: Value, dtype: Value, lanes: Value | None = None) -> Any:
        """`splat(value, dtype[, lanes])`: a scalar in every lane."""
        return e.vector(value, e.result)

    @primitive(lambda pointer, index, lanes=None: vector(pointer.dtype, lanes))
    def load(e: Emitter, pointer: Value, index: Value, lanes: Value | None = None) -> Any:
        """`load(pointer, index[, lanes])`, where `lanes` is a number or a vector with that many."""
        return e.builder.load(e.address(pointer, index, e.llvm(e.result)), align=1)

    @primitive(lambda count: VectorType(types.boolean, default))
    def first_lanes(e: Emitter, count: Value) -> Any:
        """A mask of the first `count` lanes."""
        return _first(e, count, default)

    return splat, load, first_lanes


splat, load, first_lanes = making(LANES)


@primitive(lambda vector, dtype: VectorType(dtype.instance_type, vector.lanes))
def cast(e: Emitter, vector: Value, dtype: Value) -> Any:
    """`cast(vector, dtype)`, as C converts each lane."""
    return e.vector(vector, e.result)


@primitive(lambda vector, pointer: VectorType(pointer.dtype, vector.lanes))
def cast_for(e: Emitter, vector: Value, pointer: Value) -> Any:
    """`cast` to the type that the pointer points to."""
    return e.vector(vector, e.result)


@primitive(lambda pointer: types.int64)
def per_cache_line(e: Emitter, pointer: Value) -> Any:
    return ir.IntType(64)(512 // pointer.type.dtype.bitwidth)


def _prefetching(*, to_write: bool) -> Callable[..., None]:
    @primitive(lambda pointer, index: types.none)
    def prefetch(e: Emitter, pointer: Value, index: Value) -> None:
        purpose, keep, data = map(ir.IntType(32), (int(to_write), 3, 1))
        address = e.address(pointer, index, ir.IntType(8))
        e.call("llvm.prefetch.p0", ir.VoidType(), address, purpose, keep, data)

    return prefetch


prefetch, claim = _prefetching(to_write=False), _prefetching(to_write=True)
"""`prefetch(pointer, index)` starts to load a cache line. `claim` loads it for writing."""


@primitive(lambda pointer, indices: indices)
def gather(e: Emitter, pointer: Value, indices: Value) -> Any:
    """`gather(pointer, indices)`: the element at each lane's index, in the type of the indices."""
    b, result = e.builder, e.llvm(e.result)(ir.Undefined)
    for lane in map(ir.IntType(32), range(indices.type.lanes)):
        element = b.load(b.gep(pointer.ir, [b.extract_element(indices.ir, lane)]))
        value = e.scalar(Value(pointer.type.dtype, element), indices.type.dtype)
        result = b.insert_element(result, value, lane)
    return result


@primitive(lambda pointer, index, vector: types.none)
def store(e: Emitter, pointer: Value, index: Value, vector: Value) -> None:
    """`store(pointer, index, vector)`, converted to the pointer's type."""
    value = e.vector(vector, VectorType(pointer.type.dtype, vector.type.lanes))
    e.builder.store(value, e.address(pointer, index, value.type), align=1)


@primitive(lambda: VectorType(types.int32, LANES))
def lane_numbers(e: Emitter) -> Any:
    return e.llvm(e.result)(list(range(LANES)))


@primitive(lambda count: types.int64)
def opaque(e: Emitter, count: Value) -> Any:
    """An optimisation barrier: it returns `count`, and a loop counted by it is not unrolled."""
    word = ir.IntType(64)
    return e.builder.asm(ir.FunctionType(word, [word]), "", "=r,0", [count.ir], False)


@primitive(lambda word: VectorType(types.uint16, 4))
def quarters(e: Emitter, word: Value) -> Any:
    """A 64-bit word in four parts, the lowest first. Numba runs only on little-endian CPUs."""
    return e.builder.bitcast(word.ir, e.llvm(e.result))


def _whole_or_part(e: Emitter, count: Value, lanes: int) -> Any:
    whole = e.builder.icmp_signed(">=", e.scalar(count, types.int64), ir.IntType(64)(lanes))
    return e.builder.if_else(whole, likely=True)


def _masked_name(kind: str, vector: Any) -> str:
    return f"llvm.masked.{kind}.v{vector.count}{vector.element.intrinsic_name}.p0"


@primitive(
    lambda pointer, index, count, like=None: VectorType(
        pointer.dtype, like.lanes if like else LANES
    )
)
def load_first(e: Emitter, pointer: Value, index: Value, count: Value, like: Any = None) -> Any:
    """`load_first(pointer, index, count[, like])` reads at most `count` lanes. The rest are 0."""
    b, vector, lanes = e.builder, e.llvm(e.result), e.result.lanes
    address = e.address(pointer, index, vector)
    with _whole_or_part(e, count, lanes) as (whole, part):
        with whole:
            everything = b.load(address, align=1), b.block
        with part:
            arguments = address, ir.IntType(32)(1), _first(e, count, lanes), vector(None)
            some = e.call(_masked_name("load", vector), vector, *arguments), b.block
    result = b.phi(vector)
    result.add_incoming(*everything)
    result.add_incoming(*some)
    return result


@primitive(lambda pointer, index, vector, count: types.none)
def store_first(e: Emitter, pointer: Value, index: Value, vector: Value, count: Value) -> None:
    """`store_first(pointer, index, vector, count)` writes at most `count` lanes."""
    lanes = vector.type.lanes
    value = e.vector(vector, VectorType(pointer.type.dtype, lanes))
    address = e.address(pointer, index, value.type)
    with _whole_or_part(e, count, lanes) as (whole, part):
        with whole:
            e.builder.store(value, address, align=1)
        with part:
            arguments = value, address, ir.IntType(32)(1), _first(e, count, lanes)
            e.call(_masked_name("store", value.type), ir.VoidType(), *arguments)


@primitive(lambda mask, a, b: _common(a, b))
def where(e: Emitter, mask: Value, a: Value, b: Value) -> Any:
    return e.builder.select(mask.ir, *_operands(e, a, b)[1])


def _choose(symbol: str, e: Emitter, a: Value, b: Value) -> Any:
    return e.builder.select(_comparison(symbol, e, a, b), *_operands(e, a, b)[1])


minimum = primitive(_common)(lambda e, a, b: _choose("<", e, a, b))
maximum = primitive(_common)(lambda e, a, b: _choose(">", e, a, b))


def _lanewise(intrinsic: str) -> Callable[..., Vector]:
    return primitive(_common)(lambda e, a: e.call(f"llvm.{intrinsic}.{{}}", a.ir.type, a.ir))


sqrt, count_ones, _rint = _lanewise("sqrt"), _lanewise("ctpop"), _lanewise("rint")

# NumPy's methods of these names, so that one function can round both arrays and vectors.
_method = partial(overload_method, VectorType, jit_options={"forceinline": True, **OPTIONS})
_method("round")(lambda a: lambda a: _rint(a))
_method("clip")(lambda a, low, high: lambda a, low, high: minimum(maximum(a, low), high))


@primitive(lambda mask: types.boolean)
def any_of(e: Emitter, mask: Value) -> Any:
    return e.call("llvm.vector.reduce.or.{}", ir.IntType(1), mask.ir)


@primitive(lambda vector: types.int64)
def total(e: Emitter, vector: Value) -> Any:
    """The sum of an integer vector's lanes, taken in 64 bits."""
    wide = e.vector(vector, VectorType(types.int64, vector.type.lanes))
    return e.call("llvm.vector.reduce.add.{}", ir.IntType(64), wide)


@primitive(lambda vector: vector.dtype)
def largest(e: Emitter, vector: Value) -> Any:
    """The greatest of an integer vector's lanes."""
    return e.call("llvm.vector.reduce.smax.{}", vector.ir.type.element, vector.ir)


@primitive(lambda vector: VectorType(vector.dtype, min(vector.lanes, HALF)))
def folded(e: Emitter, vector: Value) -> Any:
    """An integer vector reduced to at most `HALF` lanes, by the maximum of its halves."""
    lanes = vector.ir
    while (half := lanes.type.count // 2) >= HALF:
        low, high = (e.shuffle(lanes, lanes, range(k, k + half)) for k in (0, half))
        lanes = e.call("llvm.smax.{}", low.type, low, high)
    return lanes


scale, scramble, to_fixed = inline(_scale), inline(_scramble), inline(_to_fixed)
_always_round_shift = inline(_round_shift)


@inline
def round_shift(value: Vector, shift: Vector) -> Vector:
    """A rounding right shift. It is often 0 for a whole layer, so LLVM hoists a test for that."""
    return _always_round_shift(value, shift) if any_of(shift != 0) else value
