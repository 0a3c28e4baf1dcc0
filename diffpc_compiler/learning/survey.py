"""`Survey`: the statistics of one layer's data, from which its scaling is chosen."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from diffpc_compiler.data.conform import WHITE, check_finite
from diffpc_compiler.runtime.scaling import slices
from diffpc_compiler.support.caching import cached_property

Reals: TypeAlias = NDArray[np.float64]

SAMPLED_VALUES, FEWEST_SAMPLED = 1 << 17, 16
"""What kind of data it is, is judged from about this many values, of at least this many rows."""


@dataclass(frozen=True, eq=False)
class Survey:
    """Some `rows` of `x`, in which uint8 means x / 255.

    Its methods divide the columns into `groups` equal runs, and give a value for each.
    """

    x: NDArray[Any]
    rows: NDArray[np.int64]

    @property
    def is_bytes(self) -> bool:
        return bool(self.x.dtype == np.uint8)

    @cached_property
    def sample(self) -> Reals:
        """Evenly spaced rows."""
        count = min(len(self.rows), max(FEWEST_SAMPLED, SAMPLED_VALUES // self.x.shape[1]))
        return self._real(self.x[self.rows[np.linspace(0, len(self.rows) - 1, count, dtype=int)]])

    @cached_property
    def is_binary(self) -> bool:
        low, high = self.extent(1)
        return bool(low >= 0 and high <= 1 and np.isin(self.sample, (0, 1)).all())

    def extent(self, groups: int) -> tuple[Reals, Reals]:
        """The least and the greatest value."""
        low, high = (ends.reshape(groups, -1) for ends in self._extent)
        return low.min(axis=1), high.max(axis=1)

    def lit(self, groups: int) -> Reals:
        """The share of values above the least, which in a sparse picture is its background."""
        above = self._grouped(self.sample, groups) > self.extent(groups)[0][:, None]
        return np.asarray(above.mean(axis=(0, 2)))

    def contrast(self, groups: int) -> Reals:
        """The deviation, with that of sparse data scaled up as if all of it were lit."""
        variance, lit = self._grouped(self.sample, groups).var(axis=(0, 2)), self.lit(groups)
        return np.asarray(np.sqrt(variance / np.where(lit > 0, lit, 1)))

    def correlation(self, lag: int) -> float:
        """That between columns this far apart."""
        moves = self.sample - self.sample.mean(axis=0)
        return float((moves[:, lag:] * moves[:, :-lag]).sum() / (np.square(moves).sum() or 1))

    def channels(self, count: int) -> Iterator["Survey"]:
        """A survey of each run of columns, which shares the work of this one."""
        width, (low, high) = self.x.shape[1] // count, self._extent
        for at in (slice(k * width, (k + 1) * width) for k in range(count)):
            part = Survey(self.x[:, at], self.rows)
            vars(part).update(sample=self.sample[:, at], _extent=(low[at], high[at]))
            yield part

    def moments(self, groups: int) -> tuple[Reals, Reals]:
        """The mean and the deviation."""
        sums = np.zeros((2, self.x.shape[1]))
        # Sums are taken from the least value, to keep digits. Bytes are faster as integers.
        origin = np.zeros(groups) if self.is_bytes else self.extent(groups)[0]
        for part in self._parts():
            if self.is_bytes:
                sums += part.sum(0, np.uint32), np.square(part, dtype=np.uint16).sum(0, np.uint64)
            else:
                values = part - origin.repeat(part.shape[1] // groups)
                sums += values.sum(axis=0), np.square(values).sum(axis=0)
        mean, square = sums.reshape(2, groups, -1).mean(axis=2) / len(self.rows)
        unit = float(np.float32(1 / WHITE)) if self.is_bytes else 1
        return mean * unit + origin, np.sqrt(np.maximum(square - mean**2, 0)) * unit

    @cached_property
    def _extent(self) -> tuple[Reals, Reals]:
        low = high = self.x[self.rows[0]]
        for part in self._parts():
            low, high = np.minimum(low, part.min(axis=0)), np.maximum(high, part.max(axis=0))
        if not (np.abs([self._real(low), self._real(high)]) < np.finfo(np.float32).max).all():
            with np.errstate(over="ignore"):
                check_finite(self.x.astype(np.float32))
        return self._real(low), self._real(high)

    def _parts(self) -> Iterator[NDArray[Any]]:
        is_all = len(self.rows) == len(self.x)
        parts = slices(self.rows, self.x.shape[1])
        return (self.x[part if is_all else self.rows[part]] for part in parts)

    def _real(self, values: NDArray[Any]) -> Reals:
        return values / WHITE if self.is_bytes else values.astype(np.float64)

    @staticmethod
    def _grouped(values: Reals, groups: int) -> Reals:
        return values.reshape(len(values), groups, -1)
