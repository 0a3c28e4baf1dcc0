"""Random numbers keyed by seed, epoch and sample, so that no order of work changes them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from diffpc_compiler.data.conform import as_float
from diffpc_compiler.formats import KEY_BITS, NOISE_BITS
from diffpc_compiler.runtime.batches import Batch

GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def mix(key: Any, counter: Any) -> Any:
    """Output number `counter` of the SplitMix64 generator that starts at `key`. Both are uint64."""
    z = key + (counter + np.uint64(1)) * GOLDEN
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


def sample_keys(seed: int, epoch: int, rows: NDArray[np.int64]) -> NDArray[np.uint64]:
    """A key for each sample. Sorting by it shuffles them, and it seeds all else about them."""
    key = mix(np.array([seed % 2**64], np.uint64), np.array([epoch], np.uint64))
    keys: NDArray[np.uint64] = mix(key, rows.astype(np.uint64))
    return keys


def neuron_noise(key: Any, stream: Any, neurons: Any) -> Any:
    """A number for each of these neurons, in one of a sample's streams. All are uint64."""
    return mix(mix(~key, stream), neurons) >> np.uint64(64 - NOISE_BITS)


def synapse_noise(key: int, number: int, shape: tuple[int, ...]) -> NDArray[np.int64]:
    """`noise` for the graph's plasticity rule `number`, whose values have this shape.

    Each neuron draws one number, and a synapse adds those of its two ends. The sums are uniform
    and independent in pairs, at the cost of one addition a synapse.
    """
    outputs, inputs = (*shape, 1)[:2]
    keys, streams = (
        np.array([key], np.uint64),
        np.array([[2 * number], [2 * number + 1]], np.uint64),
    )
    post, pre = neuron_noise(keys, streams, np.arange(max(shape), dtype=np.uint64)).astype(np.int64)
    noise: NDArray[np.int64] = np.add.outer(post[:outputs], pre[:inputs]) % 2**NOISE_BITS
    return noise.reshape(shape)


def register_keys(batch: Batch) -> NDArray[np.int64]:
    """Each sample's key as registers take it. Outside training, it is a hash of the inputs.

    So a prediction does not depend on the other samples of its call, nor on its place among them.
    """
    keys = batch.keys
    if keys is None:
        factors = mix(np.uint64(0), np.arange(batch.x.shape[1], dtype=np.uint64))
        words = np.ascontiguousarray(as_float(batch.x[batch.rows]), np.float32).view(np.uint32)
        keys = words @ factors  # which wraps, and so is the same in any order
    return np.asarray(mix(keys, np.full(1, 2**63, np.uint64)) >> np.uint64(64 - KEY_BITS)).astype(
        np.int64
    )
