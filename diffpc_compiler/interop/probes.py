"""Inputs on which to measure a network before converting it."""

from collections.abc import Mapping

import numpy as np

from diffpc_compiler.data import as_inputs
from diffpc_compiler.data.conform import as_float
from diffpc_compiler.data.samples import Array
from diffpc_compiler.equivalence.float_pc import FloatNetwork
from diffpc_compiler.network import Network
from diffpc_compiler.runtime import chunks


def probes(network: Network, x: object | None, count: int, *, seed: int = 0) -> Array:
    """Up to `count` samples of `x`, flat and as floats, or made-up ones if there is no `x`."""
    random = np.random.default_rng(seed)
    if x is not None:
        inputs = as_inputs(x, network)
        return as_float(inputs[np.sort(random.permutation(len(inputs))[:count])])
    # Pictures have patches, and white noise would leave their detectors nearly silent.
    shape = network.input.shape
    values = random.random((count, *shape))
    for axis in range(2, len(shape) + 1):
        values = values.take(np.arange(shape[axis - 1]) // max(1, shape[axis - 1] // 7), axis)
    values = values.reshape(count, -1)
    dark = random.uniform(0, 0.8, (count, 1))
    low, high = network.input_range
    return np.asarray(low + (high - low) * ((values - dark) / (1 - dark)).clip(0, 1), np.float32)


def activities(network: Network, weights: Mapping[str, Array], x: Array) -> dict[str, Array]:
    """Each layer's φ(x) in the float network, `[N, size]`, for inputs that are prepared."""
    parts: dict[str, list[Array]] = {layer.name: [] for layer in network.layers}
    for chunk in chunks(network, len(x)):
        floats = FloatNetwork(network, weights)
        states = floats.forward(x[chunk])
        for layer in network.layers:
            parts[layer.name].append(floats.phi(layer, states[layer.name]))
    return {name: np.concatenate(each) for name, each in parts.items()}
