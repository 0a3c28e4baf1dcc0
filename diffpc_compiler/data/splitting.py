"""Holding out a part of the samples."""

import numpy as np

from diffpc_compiler.data.samples import Array, Samples
from diffpc_compiler.data.sequences import Sequences
from diffpc_compiler.data.storage import gather
from diffpc_compiler.errors import DataError

_SPAWN_KEY = tuple(b"diffpc split")
"""Sets the split's stream apart from `default_rng(seed)`, which may have made the data: keys from
that would sort the samples by their own values."""


def split(samples: Samples, fraction: float, seed: int) -> tuple[Samples, Samples]:
    """Copies of the samples that remain and of those held out, each in its original order."""
    rest, held_out = split_indices(samples, fraction, seed)
    return select(samples, rest), select(samples, held_out)


def split_indices(samples: Samples, fraction: float, seed: int) -> tuple[Array, Array]:
    """The rows that `split` would pick. This reads the labels alone.

    Every class gives its share to within one sample, and keeps at least one if it can. Sequences
    are held out whole or, if they are too few for that, each gives its last frames.
    """
    stream = np.random.PCG64(np.random.SeedSequence(seed, spawn_key=_SPAWN_KEY))
    if samples.sequence is None:
        return draw_split(samples, fraction, stream)
    sequences = Sequences.of(samples.sequence, len(samples))
    rows, lengths = sequences.rows, sequences.lengths
    if 0 < fraction < 1 and len(lengths) * fraction < 1 and lengths.max() > 1:
        kept = np.clip(np.rint(lengths * (1 - fraction)), 1, np.maximum(lengths - 1, 1))
        is_held = rows.argsort() >= (lengths.cumsum() - lengths + kept)[sequences.numbers]
    else:
        last = rows[lengths.cumsum() - 1]
        whole = Samples(last, None if samples.y is None else samples.y[last])
        is_held = np.isin(sequences.numbers, draw_split(whole, fraction, stream)[1])
    return np.flatnonzero(~is_held), np.flatnonzero(is_held)


def draw_split(samples: Samples, fraction: float, stream: np.random.PCG64) -> tuple[Array, Array]:
    """The rows that remain and those held out, drawn from this stream."""
    count = len(samples)
    if not 0 < fraction < 1:
        raise DataError(f"the fraction to hold out must be between 0 and 1, not {fraction}")
    if count < 2:
        raise DataError("one sample cannot be split in two; give more samples")
    wanted = min(max(round(fraction * count), 1), count - 1)

    # A bit generator's raw stream is the same in every NumPy release; its shuffles are not.
    keys = stream.random_raw(count)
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
        if y.shape[1] == 1 and _are_classes(y[:, 0]):
            return y[:, 0]
        if ((y == 0) | (y == 1)).all() and (y.sum(axis=1) == 1).all():
            return np.asarray(y.argmax(axis=1))
    return np.zeros(count, np.int64)


def _are_classes(y: Array) -> bool:
    """Whether labels are classes, and not measurements such as prices.

    Whole numbers are measurements if they leave gaps and several occur only once. As classes,
    their rare values would never be held out.
    """
    if y.dtype.kind not in "iuf":
        return True
    values, sizes = np.unique(y, return_counts=True)
    has_gaps = float(values[-1]) - float(values[0]) >= len(values)
    return bool((values == np.rint(values)).all() and not (has_gaps and (sizes == 1).sum() > 1))


def select(samples: Samples, rows: Array) -> Samples:
    y, ids = (None if own is None else gather(own, rows) for own in (samples.y, samples.sequence))
    return Samples(gather(samples.x, rows), y, ids)
