"""Accumulators: adding a synapse's sums to a register, and reporting any overflow."""

from typing import Any

import numpy as np

from diffpc_compiler.native import Pointer, Struct, inline
from diffpc_compiler.native.simd import Vector, any_of, cast, cast_for, folded, load, store
from diffpc_numba.runtime.ports import report


class Accumulator(Struct):
    """A register, with the factor and the limits that apply to one synapse's sums."""

    register: Pointer[Any]
    stride: int
    limit: int
    factor: int
    most: int
    """The largest sum that may fit. A greater one overflows, whatever the register held."""
    has_headroom: int
    """Whether the register's type holds its value plus a scaled sum of `most`, without wrapping."""
    status: Pointer[np.int32]
    """The layer's status for each sample, which a delivery sets to `RECEIVED`."""
    fault: Pointer[np.int64]
    code: int


def new_accumulator(memory: Any, limit: int, factor: int, **fields: Any) -> Accumulator:
    return Accumulator(
        register=memory,
        stride=memory.shape[1],
        limit=limit,
        factor=factor,
        most=2 * limit // factor,
        has_headroom=max(3 * limit, factor) <= np.iinfo(memory.dtype).max,
        **fields,
    )


@inline
def add_narrow(a: Accumulator, at: int, sums: Vector) -> None:
    """Add a vector of 32-bit sums to a register that `has_headroom`."""
    own = cast_for(sums, a.register)
    new = load(a.register, at, sums) + own * a.factor
    store(a.register, at, new)
    if any_of((folded(abs(own)) > a.most) | (folded(abs(new)) > a.limit)):
        report(a.fault, a.code)


@inline
def add_wide(a: Accumulator, at: int, sums: Vector) -> None:
    """Add a vector of 64-bit sums."""
    new = cast(load(a.register, at, sums), np.int64) + sums * a.factor
    store(a.register, at, new)
    if any_of((abs(sums) > a.most) | (abs(new) > a.limit)):
        report(a.fault, a.code)


@inline
def add(a: Accumulator, at: int, sums: Vector) -> None:
    """Add a vector of 32-bit sums."""
    if a.has_headroom:
        add_narrow(a, at, sums)
    else:
        add_wide(a, at, cast(sums, np.int64))


@inline
def add_one(a: Accumulator, at: int, value: int) -> None:
    new = a.register[at] + value * a.factor
    a.register[at] = new
    if abs(value) > a.most or abs(new) > a.limit:
        report(a.fault, a.code)
