"""The constant predictor, against which a run is judged."""

import numpy as np

from diffpc_compiler.runtime import Batch
from diffpc_compiler.runtime.preparation import Preparation
from diffpc_compiler.runtime.scores import Score, by_output

MOST_VALUES = 1 << 20
"""Targets are read this many at a time, which bounds the memory for a wide output."""


def constant_score(preparation: Preparation, data: Batch) -> Score | None:
    """The score of always giving the mean target, whose class is the commonest.

    None if all the targets are the same, since no model could then do better.
    """
    assert data.y is not None
    network = preparation.network
    y, size = data.y, network.output_size
    step = max(1, MOST_VALUES // size)
    parts = [data[start : start + step] for start in range(0, len(data), step)]
    if all((y[part.rows] == y[data.rows[0]]).all() for part in parts):
        return None
    mean = sum(part.targets(size).sum(axis=0) for part in parts) / len(data)
    best = by_output(network, np.atleast_2d(mean), lambda loss, part: loss.predictions(part))
    scores = (preparation.score(np.tile(best, (len(part), 1)), y[part.rows]) for part in parts)
    return sum(scores, Score())
