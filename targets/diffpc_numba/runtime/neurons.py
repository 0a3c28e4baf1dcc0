"""Vectors for unit programs: as many neurons as one of the CPU's registers holds.

A program has a dozen live values, and any more lanes would spill them to memory.
"""

from diffpc_compiler.native import has_cpu_feature
from diffpc_compiler.native.simd import making

LANES = 16 if has_cpu_feature("avx512f") else 8
splat, load, first_lanes = making(LANES)

IDLE, RECEIVED, CHANGING = range(3)
"""A layer's status for one sample: it may skip a cycle, has received a spike, or just changed."""
