"""Memory for kernels."""

import math
import threading
from typing import Any

import numpy as np

CACHE_LINE = 64
ARENA = 8 << 20
"""The size of an arena: large enough that NumPy asks the system for huge pages."""
SHARED = range(16 << 10, ARENA // 4)
"""The sizes of array that are cut from an arena."""


class _Arena(threading.local):
    free = np.zeros(0, np.uint8)


_arena = _Arena()


def padded(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def aligned_zeros(shape: int | tuple[int, ...], dtype: Any) -> Any:
    """An array that starts on a cache line, so that no vector straddles two.

    Mid-sized arrays are cut from a shared arena. That puts them on huge pages, which spares the
    TLB, and staggers them, so that a layer's registers do not compete for the same cache sets.
    """
    size = math.prod(shape if isinstance(shape, tuple) else (shape,)) * np.dtype(dtype).itemsize
    taken = padded(size, 4096) + 5 * CACHE_LINE
    if size not in SHARED:
        return _aligned(size).view(dtype).reshape(shape)
    if len(_arena.free) < taken:
        _arena.free = _aligned(ARENA)
    memory, _arena.free = _arena.free[:size], _arena.free[taken:]
    return memory.view(dtype).reshape(shape)


def _aligned(size: int) -> Any:
    memory = np.zeros(size + 2 * CACHE_LINE, np.uint8)  # a last vector may read past the end
    start = -memory.ctypes.data % CACHE_LINE
    return memory[start : start + size]
