"""What a run of thresholds can do, worked out from the schedule and not from the IR's tables."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from diffpc_compiler.formats import Formats
from diffpc_compiler.network import Network


def threshold_rows(
    network: Network, formats: Formats, cycles: int | None = None
) -> NDArray[np.float64]:
    """`[cycles, n]`: the thresholds before a layer scales them, rounded to their grid."""
    grid = 2.0**-formats.threshold_grid
    rows = np.reshape(network.thresholds(cycles), (-1, network.relaxation.n))
    return np.asarray(np.rint(rows / grid) * grid)


def remaining(gap: NDArray[Any], thresholds: NDArray[np.float64]) -> NDArray[Any]:
    """The most that a cycle can leave of a gap of at most this size.

    A tick takes its threshold off a gap that exceeds it, and leaves any other alone. For halving
    thresholds and a gap within twice the first, this gives the last: Theorem 4.1.
    """
    for threshold in thresholds:
        gap = np.maximum(np.minimum(gap, threshold), gap - threshold)
    return gap
