"""Inputs on which to measure a network before converting it."""

from collections.abc import Mapping

import numpy as np

from diffpc_compiler.data import as_inputs
from diffpc_compiler.data.conform import as_float
from diffpc_compiler.data.samples import Array
from diffpc_compiler.equivalence.float_pc import FloatNetwork
from diffpc_compiler.network import Layer, Network
from diffpc_compiler.runtime import chunks

FEWEST, MOST_PRODUCTS = 32, 4e10
"""The bounds on a large network's probes: their number, and the multiplications in all."""
PATCHY = 4
"""One made-up picture in this many is of bright patches on black, and the rest like photographs."""


def affordable(network: Network, count: int) -> int:
    """`count`, or as many samples as a large network runs in a few seconds."""
    products = sum(c.operator.products for c in network.connections)
    return min(count, max(FEWEST, int(MOST_PRODUCTS / products)))


def sampled(inputs: Array, count: int, *, held_out: bool) -> Array:
    """Up to `count` rows as floats. Those `held_out` are other ones, as far as there are enough."""
    order = np.random.default_rng(0).permutation(len(inputs))[:: -1 if held_out else 1]
    return as_float(inputs[np.sort(order[:count])])


def probes(network: Network, x: object | None, count: int, *, held_out: bool = False) -> Array:
    """`sampled` from `x`, or made-up inputs if there is no `x`."""
    if x is not None:
        return sampled(as_inputs(x, network), count, held_out=held_out)
    random = np.random.default_rng(int(held_out))
    return np.hstack([made_up(layer, random, count) for layer in network.inputs])


def made_up(layer: Layer, random: np.random.Generator, count: int) -> Array:
    """Rows for one input, within its range."""
    shape = layer.shape
    values = _patches(random, count, shape)
    if len(shape) > 1:
        is_photograph = np.arange(count) % PATCHY > 0
        values[is_photograph] = _photographs(random, int(is_photograph.sum()), shape)
    low, high = layer.span
    return np.asarray(low + (high - low) * values.clip(0, 1), np.float32).reshape(count, -1)


def _patches(random: np.random.Generator, count: int, shape: tuple[int, ...]) -> Array:
    """Pictures have patches, and white noise would leave their detectors nearly silent."""
    values = random.random((count, *shape))
    for axis in range(2, len(shape) + 1):
        values = values.take(np.arange(shape[axis - 1]) // max(1, shape[axis - 1] // 7), axis)
    dark = random.uniform(0, 0.8, (count, *[1] * len(shape)))
    return np.asarray((values - dark) / (1 - dark))


def _photographs(random: np.random.Generator, count: int, shape: tuple[int, ...]) -> Array:
    """Noise with the statistics of natural images: a power-law spectrum, and channels alike."""
    each, axes = (count, *[1] * len(shape)), tuple(range(2, len(shape) + 1))
    noise = random.normal(size=(count, 1, *shape[1:])) + 0.4 * random.normal(size=(count, *shape))
    frequencies = np.meshgrid(*(np.fft.fftfreq(n, 1 / n) for n in shape[1:]), indexing="ij")
    falloff = np.linalg.norm(frequencies, axis=0).clip(1) ** -random.uniform(1, 2.2, each)
    waves = np.fft.ifftn(np.fft.fftn(noise, axes=axes) * falloff, axes=axes).real
    waves /= np.sqrt(np.square(waves).mean(axis=(1, *axes), keepdims=True))
    return np.asarray(random.uniform(0.3, 0.6, each) + waves * random.uniform(0.1, 0.35, each))


def activities(network: Network, weights: Mapping[str, Array], x: Array) -> dict[str, Array]:
    """Each layer's φ(x) in the float network, `[N, size]`, for inputs that are prepared."""
    parts: dict[str, list[Array]] = {layer.name: [] for layer in network.layers}
    for chunk in chunks(network, len(x)):
        floats = FloatNetwork(network, weights)
        states = floats.forward(x[chunk])
        for layer in network.layers:
            parts[layer.name].append(floats.phi(layer, states[layer.name]))
    return {name: np.concatenate(each) for name, each in parts.items()}
