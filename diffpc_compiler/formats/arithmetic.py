"""Fixed-point rounding, written once for NumPy's arrays and for the vectors of kernels.

Unit programs round halves away from zero. Rounding them upward biases every state by a part of
its last bit, and Adam, which normalises small gradients, turns that bias into steady drift.
"""

from typing import Any


def round_shift(value: Any, shift: Any) -> Any:
    """value / 2**shift, to the nearest integer."""
    return (value + (((1 << shift) - (value < 0)) >> 1)) >> shift


def scale(value: Any, factor: Any, shift: Any) -> Any:
    """value · factor / 2**shift, to the nearest integer, for factor ≥ 0 and shift ≥ 1.

    The value is split at the binary point, so no step is much wider than the result.
    """
    low = (value & ((1 << shift) - 1)) * factor
    return (value >> shift) * factor + ((low + (1 << shift - 1) - (value < 0)) >> shift)


def to_fixed(values: Any, resolution: Any, limit: Any) -> Any:
    """Floats as whole numbers of steps of 1 / resolution, with ties to even, clipped at ±limit."""
    return (values * resolution).round().clip(-limit, limit)


def scramble(key: Any, counter: Any) -> Any:
    """Pseudo-random number `counter` of the sequence that `key` starts, from 0 to 2**31 − 1.

    Only the low 31 bits of any step matter, so lanes that wrap at 32 give the same as wider ones.
    """
    h = (key & 0x7FFFFFFF) + (counter & 0x7FFFFFFF) * 0x4F1BBCDD & 0x7FFFFFFF
    h = (h ^ h >> 16) * 0x21F0AAAD & 0x7FFFFFFF
    h = (h ^ h >> 15) * 0x735A2D97 & 0x7FFFFFFF
    return h ^ h >> 15
