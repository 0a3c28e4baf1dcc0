"""What happens to an input on its way into the network."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from diffpc_compiler.data.conform import as_float, unit_of
from diffpc_compiler.errors import DataError
from diffpc_compiler.network import Architecture
from diffpc_compiler.support.caching import cached_property

DEVIATIONS = 16.0
"""A standardised value is clipped at this, so that one rare pixel cannot widen every format."""
CHUNK = 1 << 20
SCALE, OFFSET = "diffpc/input.scale", "diffpc/input.offset"


@dataclass(frozen=True, eq=False)
class Preparation:
    """x · scale + offset for each input neuron, for x within `input_range`."""

    scale: NDArray[np.float32]
    offset: NDArray[np.float32]
    input_range: tuple[float, float]
    standardized: bool = False

    @classmethod
    def identity(cls, network: Architecture) -> Preparation:
        ones = np.ones(network.input_size, np.float32)
        return cls(ones, np.zeros_like(ones), network.input_range)

    @classmethod
    def from_arrays(cls, network: Architecture, arrays: Mapping[str, NDArray[Any]]) -> Preparation:
        """The inverse of `arrays`. Other entries are ignored."""
        if SCALE not in arrays:
            return cls.identity(network)
        scale, offset = (np.array(arrays.get(name), np.float32) for name in (SCALE, OFFSET))
        if not all(
            a.shape == (network.input_size,) and np.isfinite(a).all() for a in (scale, offset)
        ):
            raise DataError(
                "its standardising does not suit an input of "
                + " and ".join(str(list(layer.shape)) for layer in network.inputs)
            )
        return cls(scale, offset, network.input_range, standardized=True)

    def arrays(self) -> dict[str, NDArray[np.float32]]:
        """What to store beside the weights."""
        return {SCALE: self.scale, OFFSET: self.offset} if self.standardized else {}

    @cached_property
    def peak(self) -> float:
        """The largest magnitude of a prepared input."""
        ends = np.multiply.outer(np.array(self.input_range, np.float32), self.scale) + self.offset
        return min(float(np.abs(ends).max()), DEVIATIONS if self.standardized else np.inf)

    def apply(self, x: NDArray[Any]) -> NDArray[np.float32]:
        """The prepared values of uint8 or float32 samples."""
        return np.asarray(prepared(as_float(x), self.scale, self.offset, self.peak))


def prepared(x: Any, scale: Any, offset: Any, peak: Any) -> Any:
    """Preparation's arithmetic, for NumPy's arrays and for the vectors of kernels."""
    return (x * scale + offset).clip(-peak, peak)


def standardizing(network: Architecture, x: NDArray[Any], rows: NDArray[Any]) -> Preparation:
    """Zero mean and unit variance over these rows of the data.

    An image's statistics are pooled over each channel. So are a flat input's if its range is
    [0, 1]. With any other range it is a table, and each feature has its own.
    """
    scales, offsets = np.empty((2, network.input_size), np.float32)
    for layer in network.inputs:
        is_table = len(layer.shape) == 1 and network.input_range != (0, 1)
        groups = layer.size if is_table else layer.shape[0] if len(layer.shape) == 3 else 1
        moments, own = (
            _byte_moments if x.dtype == np.uint8 else _moments,
            network.columns[layer.name],
        )
        mean, variance = moments(x[:, own], rows, groups)
        deviation = np.sqrt(np.maximum(variance, 0))
        scale = 1 / np.where(deviation > 0, deviation, 1)
        scales[own], offsets[own] = np.repeat([scale, -mean * scale], layer.size // groups, axis=1)
    return Preparation(scales, offsets, network.input_range, standardized=True)


def _parts(x: NDArray[Any], rows: NDArray[Any], most: int) -> Iterator[NDArray[Any]]:
    step = max(1, min(most, CHUNK // x.shape[1]))
    return (x[rows[start : start + step]] for start in range(0, len(rows), step))


def _moments(x: NDArray[Any], rows: NDArray[Any], groups: int) -> tuple[Any, Any]:
    """Each group's mean and variance. Sums are taken from one of its values, to keep digits."""
    origin, sums = x[rows[0]].reshape(groups, -1)[:, :1].astype(np.float64), np.zeros((2, groups))
    for part in _parts(x, rows, CHUNK):
        values = part.reshape(len(part), groups, -1) - origin
        sums += values.sum(axis=(0, 2)), np.square(values).sum(axis=(0, 2))
    mean, square = sums / (len(rows) * x.shape[1] // groups)
    return mean + origin[:, 0], square - mean**2


def _byte_moments(x: NDArray[Any], rows: NDArray[Any], groups: int) -> tuple[Any, Any]:
    """`_moments` of x / 255, in narrow integers, which is several times faster."""
    sums = np.zeros((2, x.shape[1]), np.int64)
    for part in _parts(x, rows, 1 << 16):
        sums += part.sum(0, np.uint32), np.square(part, dtype=np.uint16).sum(0, np.uint32)
    mean, square = sums.reshape(2, groups, -1).sum(axis=2) / (len(rows) * x.shape[1] // groups)
    unit = float(unit_of(x))
    return mean * unit, (square - mean**2) * unit**2
