"""Holding out a part of the samples."""

import numpy as np

from diffpc_compiler.data.samples import Array, Samples
from diffpc_compiler.data.storage import gather
from diffpc_compiler.errors import DataError


def split(samples: Samples, fraction: float, seed: int) -> tuple[Samples, Samples]:
    """Copies of the samples that remain and of those held out, each in its original order."""
    rest, held_out = split_indices(samples, fraction, seed)
    return _select(samples, rest), _select(samples, held_out)


def split_indices(samples: Samples, fraction: float, seed: int) -> tuple[Array, Array]:
    """The rows that `split` would pick. This reads the labels alone.

    Every class gives its share to within one sample, and keeps at least one if it can.
    """
    count = len(samples)
    if not 0 < fraction < 1:
        raise DataError(f"the fraction to hold out must be between 0 and 1, not {fraction}")
    if count < 2:
        raise DataError("one sample cannot be split in two; give more samples")
    wanted = min(max(round(fraction * count), 1), count - 1)

    # A bit generator's raw stream is the same in every NumPy release; its shuffles are not.
    keys = np.random.PCG64(seed).random_raw(count)
    _, group, sizes = np.unique(_strata(samples), return_inverse=True, return_counts=True)
    rank = np.empty(count, np.int64)
    rank[np.lexsort((keys, group))] = np.arange(count) - np.repeat(sizes.cumsum() - sizes, sizes)

    # Samples go in order of how far they would put their class over its share.
    excess = rank - fraction * sizes[group]
    is_last_of_class = rank == sizes[group] - 1
    order = np.lexsort((keys, excess, is_last_of_class))
    return np.sort(order[wanted:]), np.sort(order[:wanted])


def _strata(samples: Samples) -> Array:
    """The class of each sample, or one class for all if the targets are not classes."""
    y, count = samples.y, len(samples)
    if y is not None:
        y = y.reshape(count, -1)
        if y.shape[1] == 1 and (y.dtype.kind != "f" or (y == np.rint(y)).all()):
            return y[:, 0]
        if ((y == 0) | (y == 1)).all() and (y.sum(axis=1) == 1).all():
            return np.asarray(y.argmax(axis=1))
    return np.zeros(count, np.int64)


def _select(samples: Samples, rows: Array) -> Samples:
    return Samples(gather(samples.x, rows), None if samples.y is None else gather(samples.y, rows))
