"""Telling which of a data set's samples are frames of one sequence."""

from collections.abc import Sequence

import numpy as np

from diffpc_compiler.data.samples import Array, Part, Samples
from diffpc_compiler.data.sequences import Sequences
from diffpc_compiler.errors import DataError
from diffpc_compiler.network import Architecture


def framed(part: Part, samples: Samples, shards: Sequence[Array], network: Architecture) -> Samples:
    """With a row for each frame, and ids from those of the `shards` or from an axis of time."""
    x, y, size = samples.x, samples.y, network.input.size
    if x.ndim > 2 and x[0].size != size and x[0, 0].size == size:  # [recordings, time, …]
        count, length = x.shape[:2]
        x, shards = x.reshape(count * length, *x.shape[2:]), [np.arange(count).repeat(length)]
        if y is not None:
            is_by_frame = y.shape[1:2] == (length,) and y[0].size != network.output.size
            y = y.reshape(len(x), *y.shape[2:]) if is_by_frame else y.repeat(length, axis=0)
    if not shards:
        return Samples(x, y)
    if (found := sum(shard.size for shard in shards)) != len(x):
        raise DataError(
            f"the {part} part has {len(x)} frames but {found} sequence numbers; "
            "give one for each frame"
        )
    numbers = [Sequences.of(shard.ravel(), shard.size).numbers for shard in shards]
    starts = np.cumsum([0, *(each.max() + 1 for each in numbers)])
    return Samples(x, y, np.concatenate([n + at for n, at in zip(numbers, starts, strict=False)]))
