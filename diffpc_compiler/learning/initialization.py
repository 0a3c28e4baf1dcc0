"""A new network's weights, which keep the activations' size from layer to layer.

A rectifier loses half of what it is given, and a random matrix loses a little rank, so a deep or
narrow network would start by forgetting its input. So a hidden layer that feeds another starts in
pairs, z and −z, which that one subtracts: relu(z) − relu(−z) = z. The matrices between them are
orthogonal. The network starts nearly linear, and learning breaks the pairs apart.
"""

import math

import numpy as np
from numpy.typing import NDArray

from diffpc_compiler.backend.tensors import Tensors
from diffpc_compiler.network import Connection, Layer, Network
from diffpc_compiler.runtime.scaling import Scaling

OUTPUT_GAIN = 1 / 6
"""The output starts small, so that its first errors are of the targets' size."""
STANDARD_GAIN = 1 / 4
"""Standardised inputs have about four times the mean square of pixels."""
AWAKE = 0.1
"""Latents start at 0, where a rectifier with no bias would pass no error down to them."""


def initial_parameters(network: Network, seed: int) -> Tensors:
    """Biases start at 0, unless only latents feed their layer."""
    parameters, random = Tensors(network.parameter_shapes()), np.random.default_rng(seed)
    skips = len({c.target for c in network.connections if c.weight is None})
    for (name, _), c in {(c.weight, c.first_input): c for c in network.connections}.items():
        if name is None:
            continue
        source, target = network.layer(c.source), network.layer(c.target)
        weight, rows = c.operator.outputs_first(c.part(parameters)), 1 + _is_paired(network, target)
        mean_fan_in = parameters[name].size * c.operator.reuse / c.operator.outputs
        deviation = math.sqrt(_gain(network, c, skips) / mean_fan_in)
        if _is_inner(source) and _is_inner(target):
            columns = 1 + _is_paired(network, source)
            channels = weight.shape[1] if weight.ndim > 2 else source.shape[0]
            taps = weight[0].size // channels
            own = _orthogonal(random, len(weight[::rows]), math.ceil(channels / columns) * taps)
            values = own.reshape(len(own), -1, taps).repeat(columns, axis=1)[:, :channels]
            values[:, 1::2] *= -1 if columns == 2 else 1
            weight[::rows] = values.reshape(weight[::rows].shape)
            weight *= deviation
        else:
            weight.T[...] = random.random(weight.T.shape, np.float32)
            weight -= 0.5
            weight *= 2 * math.sqrt(3) * deviation
        if rows == 2:
            weight[1::2] = -weight[:-1:2]
        c.part(parameters)[...] = c.operator.outputs_first(weight)
    driven = {layer.name for layer in network.inputs}
    for layer in network.hidden:
        if any(network.origin(c.source).name in driven for c in network.into(layer.name)):
            driven.add(layer.name)
        for bias in () if layer.name in driven or not network.has_latents else layer.biases:
            parameters[bias.name][...] = AWAKE
    return parameters


def rescale_for(network: Network, scaling: Scaling, parameters: Tensors) -> None:
    """Make initial weights suit inputs that have turned out to need this scaling."""
    gain = 1 if scaling.peak <= 1 else STANDARD_GAIN
    if not (scaling.is_identity or network.settings.prepare.standardize):
        parts = {
            (c.weight, c.first_input): c for e in network.inputs for c in network.readers(e.name)
        }
        for c in (c for c in parts.values() if c.weight and c.weight not in network.frozen):
            c.part(parameters)[...] *= math.sqrt(gain / _input_gain(network, c))


def _is_inner(layer: Layer) -> bool:
    return layer.role in ("hidden", "passive")


def _input_gain(network: Network, c: Connection) -> float:
    peak = max(map(abs, network.origin(c.source).span))
    return STANDARD_GAIN if network.settings.prepare.standardize else min(1, 1 / peak**2)


def _is_paired(network: Network, layer: Layer) -> bool:
    """An odd φ loses no sign, so it needs no pairs."""
    above = (network.layer(c.target) for c in network.out_of(layer.name))
    return not layer.activation.is_odd and any(map(_is_inner, above))


def _gain(network: Network, c: Connection, skips: int) -> float:
    """The variance of the connection's weights, times the number that a neuron sums."""
    source, target = network.layer(c.source), network.layer(c.target)
    gain = OUTPUT_GAIN if target.role == "output" else 1 / source.activation.passed
    if network.origin(c.source).role == "input":
        gain *= _input_gain(network, c)
    # Terms that feed the same neurons share the variance. Beside a skip they only add to it, so
    # there all of the network's share a half.
    rivals = [each for each in network.into(c.target) if each.offset == c.offset]
    shares = sum(each.first_input == 0 for each in rivals if each.weight)
    return gain / (shares * (2 + 2 * skips if any(each.weight is None for each in rivals) else 1))


def _orthogonal(random: np.random.Generator, rows: int, columns: int) -> NDArray[np.float32]:
    """Shuffled rows and columns of a Hartley matrix, with random signs. Its mean square is 1.

    It needs no factorisation, whose last bits would depend on the CPU.
    """
    size = max(rows, columns)
    angles = np.arange(size) * (2 * math.pi / size)
    entries = (np.cos(angles) + np.sin(angles)).round(5).astype(np.float32)
    row_order, column_order = random.permutation(size)[:rows], random.permutation(size)[:columns]
    matrix = np.empty((rows, columns), np.float32)
    for row, frequency in zip(matrix, row_order, strict=True):
        entries.take(frequency * column_order % size, out=row)
    matrix *= random.choice((-1, 1), (rows, 1))
    matrix *= random.choice((-1, 1), columns)
    return matrix
