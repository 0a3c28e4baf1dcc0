"""Machine code from Python: cached kernels and a thread pool. `simd` has their vectors."""

from diffpc_compiler.native.kernel import Kernel, callable_in_kernels, has_cpu_feature, inline
from diffpc_compiler.native.memory import CACHE_LINE, aligned_zeros, padded
from diffpc_compiler.native.sampling import KernelSampler
from diffpc_compiler.native.structs import Pointer, Struct, pointer_to
from diffpc_compiler.native.threads import (
    THREADS,
    Step,
    in_order,
    in_parallel,
    launch,
    run_step,
    table_of,
)
from diffpc_compiler.network.settings import Augment

__all__ = [
    "CACHE_LINE",
    "THREADS",
    "Augment",
    "Kernel",
    "KernelSampler",
    "Pointer",
    "Step",
    "Struct",
    "aligned_zeros",
    "callable_in_kernels",
    "has_cpu_feature",
    "in_order",
    "in_parallel",
    "inline",
    "launch",
    "padded",
    "pointer_to",
    "run_step",
    "table_of",
]
