"""`Scaling`: the map between the units of users' data and those that a network works in."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from diffpc_compiler.data.conform import WHITE, as_float, as_float32, check_finite
from diffpc_compiler.data.storage import allocate
from diffpc_compiler.errors import DataError
from diffpc_compiler.support.caching import cached_property

DEVIATIONS = 16.0
"""A standardised value is clipped at this, so that one rare pixel cannot widen every format."""
PLAIN, SPIKES = 1, 0
"""`white` where bytes are plain numbers, and where they are so only if all are few."""
FEW_EVENTS = 32
"""Bytes that never exceed this count events, and are no pixels."""
FEW_ROWS = 8
"""Fewer rows than this may all be outliers."""
CHUNK = 1 << 18
VECTORS, SCALARS = ("origin", "scale", "offset", "low", "high"), ("peak", "white", "is_open")


@dataclass(frozen=True, eq=False)
class Scaling:
    """(x − origin) · scale + offset, for each neuron of the inputs, or of the outputs.

    The host takes off the origin, in float64, so that a column far from 0 keeps its digits.
    Kernels do the rest in float32, so data with no origin is never copied.
    """

    origin: NDArray[np.float64]
    scale: NDArray[np.float32]
    offset: NDArray[np.float32]
    low: NDArray[np.float64]
    high: NDArray[np.float64]
    """The values that were measured, or else that are expected, in users' units."""
    peak: float
    """The magnitude at which a scaled input is clipped."""
    white: float = WHITE
    """The byte that stands for 1."""
    is_open: bool = False
    """Whether it may still be measured, as no weight depends on it or only a few samples set it."""
    is_measured: bool = False

    @classmethod
    def identity(cls, size: int, low: float = 0, high: float = 1) -> Scaling:
        def all_of(value: float, dtype: type = np.float64) -> NDArray[Any]:
            return np.full(size, value, dtype)

        ones, zeros = all_of(1, np.float32), all_of(0, np.float32)
        peak = float(np.float32(max(-low, high)))
        return cls(all_of(0), ones, zeros, all_of(low), all_of(high), peak)

    @classmethod
    def joined(cls, parts: Sequence[Scaling]) -> Scaling:
        """Those of several layers, end to end."""
        vectors: dict[str, Any] = {
            n: np.concatenate([getattr(p, n) for p in parts]) for n in VECTORS
        }
        return cls(**vectors, peak=max(part.peak for part in parts))

    def part(self, columns: slice) -> Scaling:
        """That of one of those layers."""
        return replace(self, **{name: getattr(self, name)[columns] for name in VECTORS})

    def arrays(self, prefix: str, identity: Scaling) -> dict[str, NDArray[Any]]:
        """What to store: all that differs from the identity."""
        names = [n for n in VECTORS if (getattr(self, n) != getattr(identity, n)).any()]
        names += ["peak", "white"] * self.is_measured + ["is_open"] * self.is_open
        return {prefix + name: np.asarray(getattr(self, name)) for name in names}

    def restored(self, prefix: str, arrays: Mapping[str, Any]) -> Scaling:
        """The inverse of `arrays`, for the identity. Other entries are ignored."""
        vectors: dict[str, Any] = {
            name: np.array(arrays[prefix + name], getattr(self, name).dtype)
            for name in VECTORS
            if prefix + name in arrays
        }
        scalars: dict[str, Any] = {
            n: float(arrays[prefix + n]) for n in SCALARS if prefix + n in arrays
        }
        scalars["is_open"] = bool(scalars.get("is_open"))
        found = replace(self, **vectors, **scalars, is_measured=bool(vectors) or "peak" in scalars)
        if not (
            all(v.shape == self.scale.shape and np.isfinite(v).all() for v in vectors.values())
            and (found.scale >= 0).all()
            and 0 < found.peak < np.inf
        ):
            raise DataError(f"its scaling does not suit {len(self.scale)} {prefix[7:-1]}s")
        return found.tightened() if vectors and "peak" not in scalars else found

    def tightened(self) -> Scaling:
        """With a peak that is no more than `low` and `high` need."""
        ends = as_float32(np.stack([self.low, self.high]) - self.origin) * self.scale + self.offset
        return replace(self, peak=min(float(np.abs(ends).max()), DEVIATIONS))

    @property
    def span(self) -> tuple[float, float]:
        """The least and the greatest scaled input that was measured, or else is expected."""
        ends = self.apply(as_float32(np.stack([self.low, self.high]) - self.origin))
        return float(ends.min()), float(ends.max())

    @property
    def is_unknown(self) -> bool:
        """Whether it has yet to meet any data."""
        return self.is_open and not self.is_measured

    @cached_property
    def has_origin(self) -> bool:
        return bool(self.origin.any())

    @cached_property
    def is_identity(self) -> bool:
        return not (self.has_origin or self.offset.any() or (self.scale != 1).any())

    @property
    def intercept(self) -> NDArray[np.float64]:
        """What 0 is scaled to."""
        return self.offset - self.origin * self.scale

    @property
    def background(self) -> float:
        """What fills the edge of a shifted image, in the units of `centred`."""
        return 0 if self.has_origin else float(np.clip(0, self.low.min(), self.high.max()))

    def real(self, x: NDArray[Any]) -> NDArray[Any]:
        """Rows in which uint8 means x / 255, whatever it meant in these."""
        if (
            x.dtype != np.uint8
            or self.white == WHITE
            or (self.white == SPIKES and x.max() > FEW_EVENTS)
        ):
            return x
        return as_float32(x)

    def centred(self, x: NDArray[Any]) -> NDArray[Any]:
        """`real` rows less the origin, as the float32 or uint8 that engines take."""
        if not self.has_origin:
            return x if x.dtype == np.uint8 else as_float32(x)
        centred = allocate(x.shape, np.float32)
        with np.errstate(over="ignore"):
            for part in slices(x):
                centred[part] = as_float(x[part]) - self.origin
        return centred

    def apply(self, centred: NDArray[Any]) -> NDArray[np.float32]:
        """The scaled values of inputs."""
        return np.asarray(prepared(as_float(centred), self.scale, self.offset, self.peak))

    def scaled(self, y: NDArray[Any]) -> NDArray[np.float32]:
        """The scaled values of targets, which are not clipped."""
        return as_float32(y) if self.is_identity else self.centred(y) * self.scale + self.offset

    def unscaled(self, y: NDArray[Any]) -> NDArray[np.float64]:
        """The inverse of `scaled`. What was constant when it was measured is that constant."""
        if self.is_identity:
            return y
        scale = np.where(self.scale, self.scale, np.inf)
        return np.asarray((y - self.offset).astype(float) / scale + self.origin)

    def check_near(self, centred: NDArray[Any], what: str = "inputs") -> None:
        """Refuse samples if most are far from those measured, as they must be in other units.

        An outlier among other samples, or among other values, is only clipped.
        """
        floors, ceilings, floor, ceiling = self._limits
        values = centred.ravel()
        if centred.dtype == np.uint8:
            if floor <= 0 and ceiling >= 1:
                return
        elif floor <= values[values.argmin()] and values[values.argmax()] <= ceiling:
            return

        def is_near(rows: NDArray[Any]) -> Any:
            return (as_float(rows) >= floors) & (as_float(rows) <= ceilings)

        near = np.concatenate([is_near(centred[part]).all(axis=1) for part in slices(centred)])
        if near.all():
            return
        check_finite(centred)
        row = int(near.argmin())
        is_far = ~is_near(centred[row])
        is_outlier = len(near) < FEW_ROWS and (
            2 * is_far.sum() <= np.count_nonzero(centred[row]) + 1
        )
        if self.is_open or is_outlier or 2 * near.sum() >= len(near):
            return
        column = int(is_far.argmax())
        value, low, high = as_float(centred[row])[column] + self.origin[column], self.low, self.high
        is_bytes = low.min() >= 0 and high.max() <= 1 < value <= WHITE
        raise DataError(
            f"sample {row} holds {value:g} at position {column}, far outside the range "
            f"[{low[column]:g}, {high[column]:g}] that the model has learnt from; "
            + ("divide by 255 if these are pixels, or " if is_bytes else "")
            + f"give the {what} in the units and the order that it was trained on"
        )

    @cached_property
    def _limits(self) -> tuple[NDArray[Any], NDArray[Any], float, float]:
        """The least and the most that each centred input may be, and that all of them may."""
        margin = self.peak / self.scale.astype(float).clip(1e-36)
        floors, ceilings = self.low - self.origin - margin, self.high - self.origin + margin
        return floors, ceilings, floors.max(), ceilings.min()


def prepared(x: Any, scale: Any, offset: Any, peak: Any) -> Any:
    """An input's arithmetic, for NumPy's arrays and for the vectors of kernels."""
    return (x * scale + offset).clip(-peak, peak)


def slices(rows: NDArray[Any], width: int | None = None) -> Iterator[slice]:
    """Parts of these rows, or row numbers, that are small enough to copy as floats."""
    step = max(1, CHUNK // (width or rows.shape[1]))
    return (slice(start, start + step) for start in range(0, len(rows), step))
