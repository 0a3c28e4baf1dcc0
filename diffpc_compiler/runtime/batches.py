"""Batches: rows of data that has been checked."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from diffpc_compiler.data.conform import as_float
from diffpc_compiler.network import Architecture, Layer
from diffpc_compiler.runtime.past import Frames

MOST_SAMPLES, MOST_NEURONS = 256, 1 << 22


@dataclass(frozen=True, eq=False)
class Batch:
    """Some rows of checked data: see `as_inputs` and `as_targets`."""

    x: NDArray[Any]
    y: NDArray[Any] | None
    rows: NDArray[np.int64]
    keys: NDArray[np.uint64] | None = None
    """Each sample's random key. Without keys there is no augmentation and no dropout."""
    ages: NDArray[np.int64] | None = None
    """If the rows are whole sequences, one after another: each row's place in its own."""
    frames: Frames | None = None
    """What delays read and keep. Without it, each sample runs as the first of a sequence."""
    held: Mapping[str, NDArray[Any]] | None = None
    """In free inference, values for some layers, in rows like `x`. NaN leaves a neuron free."""

    @classmethod
    def of(cls, x: NDArray[Any], y: NDArray[Any] | None = None) -> "Batch":
        """All the rows, in order."""
        return cls(x, y, np.arange(len(x), dtype=np.int64))

    @classmethod
    def joined(cls, parts: Sequence["Batch"]) -> "Batch":
        """A copy of whole batches, end to end. Bytes stay bytes only if all are."""
        xs, ys = [part.x for part in parts], [part.y for part in parts if part.y is not None]
        if len({x.dtype == np.uint8 for x in xs}) > 1:
            xs = list(map(as_float, xs))
        return cls.of(np.concatenate(xs), np.concatenate(ys) if ys else None)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, part: slice | NDArray[Any]) -> "Batch":
        """Some of its samples, which are no longer whole sequences."""
        if isinstance(part, slice) and part.step:  # kernels read no strides
            part = np.arange(len(self))[part]
        keys = None if self.keys is None else self.keys[part]
        frames = self.frames and self.frames.part(part)
        return Batch(self.x, self.y, self.rows[part], keys, None, frames, self.held)

    @property
    def has_classes(self) -> bool:
        return self.y is not None and self.y.ndim == 1

    def recall(self, layer: Layer) -> NDArray[np.float32]:
        """What a delay layer holds."""
        if self.frames and layer.delay:
            return self.frames.recall(layer.delay)
        return np.zeros((len(self), layer.size), np.float32)

    def held_in(self, layer: Layer) -> NDArray[Any]:
        if self.held and layer.name in self.held:
            return self.held[layer.name][self.rows]
        return np.full((len(self), layer.size), np.nan)

    def targets(self, outputs: int) -> NDArray[np.float64]:
        """`[N, outputs]`, in which a class number is one-hot."""
        assert self.y is not None
        if self.y.ndim == 2:
            return self.y[self.rows].astype(np.float64)
        targets = np.zeros((len(self), outputs))
        targets[np.arange(len(self)), self.y[self.rows]] = 1
        return targets


def evenly_spaced(total: int, count: int) -> NDArray[np.int64]:
    """Up to `count` places among `total`, from first to last, as data may be sorted by class."""
    return np.linspace(0, total - 1, min(count, total)).astype(np.int64)


def chunks(network: Architecture, count: int) -> list[slice]:
    """Slices of `count` samples, few enough in each that a run's memory stays modest."""
    size = max(1, min(MOST_SAMPLES, MOST_NEURONS // sum(layer.size for layer in network.layers)))
    return [slice(start, start + size) for start in range(0, count, size)]
