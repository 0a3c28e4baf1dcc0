"""Quantising weights: a power-of-two step for each tensor."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from diffpc_compiler.formats import Format, Rounding
from diffpc_compiler.formats.arithmetic import to_fixed

FINEST = 20
"""A weight's range is never narrower than ±2**-FINEST, however small its values."""
BLOCK = 1 << 14
"""Weights are rounded this many at a time, so that the temporaries stay in cache."""
FEW_BITS = 5
"""Up to this many bits, clipping the largest weights loses less than a step that spans them."""
STRAY_SHARE, STRAY_SIZE = 1000, 8
"""Strays are at most one weight in `STRAY_SHARE`, and `STRAY_SIZE` times as large as the rest."""


@dataclass(frozen=True)
class WeightScale:
    """The size of a quantised weight tensor. Only its format includes its gain."""

    format: Format
    rms: float
    largest_row: float
    """The greatest Euclidean norm of one neuron's incoming weights."""


UNWEIGHTED = WeightScale(Format(2, 0), 1.0, 1.0)


def quantize(values: NDArray[Any], format: Format) -> NDArray[Any]:
    """The nearest integers of the format, still as floats. Values past its range are clipped."""
    integers = values.copy("K")
    flat = integers.ravel("K")
    for start in range(0, flat.size, BLOCK):
        block = flat[start : start + BLOCK]
        block[...] = to_fixed(block, 1 / format.step, format.float_limit)
    return integers


def measure(
    values: NDArray[np.float32],
    bits: int,
    least_peak: float = 0.0,
    gain: float = 1.0,
    settled: Format | None = None,
) -> WeightScale:
    """Choose the tensor's format. Quantising with it and choosing again changes nothing.

    A `settled` one is kept.
    """
    format = _spanning(max(float(values.max()), -float(values.min()), least_peak), bits, gain)
    format = _clipping_strays(values, format, least_peak) or format
    if bits <= FEW_BITS and not least_peak:
        finer = [Rounding(bits, format.fraction + extra, gain) for extra in range(4)]
        format = min(finer, key=lambda candidate: _squared_error(values, candidate, finer[-1]))
    format = Rounding.of(settled, gain) if settled else format
    integers = quantize(values, format)
    # Sums of whole numbers are exact in any order, so every CPU chooses alike.
    axes = range(values.ndim)
    rows = np.einsum(integers, axes, integers, axes, [0], dtype=np.float64)
    rms = math.sqrt(rows.sum() / values.size)
    return WeightScale(
        Format(bits, format.fraction), rms * format.step, math.sqrt(rows.max()) * format.step
    )


def _spanning(peak: float, bits: int, gain: float) -> Rounding:
    """The finest format that holds the peak."""
    peak = gain * (peak or 1.0)
    fraction = min(bits - 1 - math.frexp(peak)[1], bits - 1 + FINEST)
    is_over = round(math.ldexp(peak, fraction)) > Format(bits, 0).limit
    return Rounding(bits, fraction - is_over, gain)


def _clipping_strays(
    values: NDArray[np.float32], spanning: Rounding, least_peak: float
) -> Rounding | None:
    """A format that spans all but a few stray weights, if spanning those ruins more neurons."""
    sizes = np.abs(values)
    count = np.count_nonzero(sizes)
    if 2 * np.count_nonzero(sizes > spanning.step) >= count or count < 2:
        return None
    rank = sizes.size - 2 - count // STRAY_SHARE
    is_stray = sizes > STRAY_SIZE * np.partition(sizes.ravel("K"), rank)[rank]
    if not is_stray.any():
        return None
    clipping = _spanning(
        max(float(sizes[~is_stray].max()), least_peak), spanning.bits, spanning.gain
    )
    return min(spanning, clipping, key=lambda format: _ruined_rows(values, format))


def _ruined_rows(values: NDArray[np.float32], format: Format) -> float:
    """The sum of each neuron's error, relative to its incoming weights, to two decimals."""
    rows = values.reshape(len(values), -1).astype(np.float64)
    errors = np.linalg.norm(quantize(rows, format) * format.step - rows, axis=1)
    norms = np.linalg.norm(rows, axis=1)
    return round(float((errors[norms > 0] / norms[norms > 0]).sum()), 2)


def _squared_error(values: NDArray[np.float32], format: Format, finest: Format) -> float:
    error = np.rint((quantize(values, format) * format.step - values) * (16 / finest.step))
    return float(np.square(error).sum(dtype=np.float64))
