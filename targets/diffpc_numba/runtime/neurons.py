"""Vectors for unit programs: as many neurons as one of the CPU's registers holds.

A program has a dozen live values, and any more lanes would spill them to memory.
"""

import numpy as np

from diffpc_compiler.native import Pointer, has_cpu_feature, inline
from diffpc_compiler.native.simd import Vector, gather, making, maximum, minimum

LANES = 16 if has_cpu_feature("avx512f") else 8
splat, load, first_lanes = making(LANES)

IDLE, RECEIVED, CHANGING = range(3)
"""A layer's status for one sample: it may skip a cycle, has received a spike, or just changed."""


@inline
def lookup(table: Pointer[np.int64], index: Vector) -> Vector:
    """A table's entries, which follow their count. After an overflow, an index may be anything."""
    return gather(table + 1, minimum(maximum(index, 0), table[0] - 1))
