"""Vectors for unit programs: as many neurons as one of the CPU's registers holds.

A program keeps a dozen values in hand, and any more lanes would spill them to memory.
"""

from diffpc_compiler.native.kernel import has_cpu_feature
from diffpc_compiler.native.simd import making

LANES = 16 if has_cpu_feature("avx512f") else 8
splat, load, first_lanes = making(LANES)

IDLE, RECEIVED, CHANGING = range(3)
"""Whether a sample's layer has no need of its next cycle, has totals a spike, or is changing."""
