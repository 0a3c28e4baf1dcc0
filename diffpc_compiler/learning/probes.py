"""The probe: a few samples whose relaxation shows how large activity and errors can be."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from diffpc_compiler.backend import Engine
from diffpc_compiler.data.storage import gather
from diffpc_compiler.learning.lanes import in_context
from diffpc_compiler.network import Architecture
from diffpc_compiler.runtime import Batch
from diffpc_compiler.runtime.batches import evenly_spaced
from diffpc_compiler.runtime.scaling import slices

PROBED = 32


def probe_of(data: Batch, engine: Engine) -> Batch:
    """Samples with wrong targets, whose errors stay large however well the model fits.

    Half are blends of two. Near a boundary between classes, a deep network's errors are tens of
    times those of the samples that it is sure of.
    """
    assert data.y is not None
    places = evenly_spaced(len(data), PROBED)
    chosen, network = in_context(engine, data, places), engine.network
    x, y = gather(data.x, chosen.rows), data.y[chosen.rows]
    others = y if network.inputs else (y + _swapped(y)) / 2 if y.ndim > 1 else y
    x = np.concatenate([x, (x / 2 + _swapped(x) / 2).astype(x.dtype)])
    y = np.concatenate([_wrong(y, data, network), others])
    frames = chosen.frames and chosen.frames.part(np.tile(np.arange(len(chosen)), 2))
    return Batch(x, y, np.arange(len(x), dtype=np.int64), frames=frames)


def _wrong(y: NDArray[Any], data: Batch, network: Architecture) -> NDArray[Any]:
    """Each other's targets. Those may all be alike, though the data has rare ones that are not."""
    assert data.y is not None
    wrong = _swapped(y)
    if y.ndim == 1:
        return wrong if (wrong != y).mean() > 0.5 else (y + 1) % network.outputs[0].classes
    middle, parts = np.median(y, axis=0), (data.y[part] for part in slices(data.y))
    distances = np.concatenate([np.abs(part - middle).max(axis=1) for part in parts])[data.rows]
    wrong[:2] = data.y[data.rows[distances.argmax()]]
    return wrong


def _swapped(values: NDArray[Any]) -> NDArray[Any]:
    return np.roll(values, len(values) // 2, axis=0)
