"""How large each channel is, and how much the output depends on it, measured on probes."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from diffpc_compiler.data.samples import Array
from diffpc_compiler.equivalence.float_pc import FloatNetwork
from diffpc_compiler.interop.channels import by_column, by_row
from diffpc_compiler.network import Layer, Network
from diffpc_compiler.runtime import chunks

UNSEEN = 0.02
"""A neuron counts as active on at least this share of inputs, since probes miss rare features."""


@dataclass(frozen=True)
class Sensitivity:
    """One value for each channel of each layer."""

    network: Network
    power: Mapping[str, Array]
    """The mean square of φ(x)."""
    influence: Mapping[str, Array]
    """The squared error at the output that noise of variance 1 in x causes."""

    def of(self, weight: str) -> Array:
        """`[groups, rows, columns]`: the output's error for noise of variance 1 in one weight."""
        influence = by_row(self.network, weight, self.influence)[..., 0]
        parts = list(by_column(self.network, weight, self.power))
        power = np.zeros((len(influence), max(columns.stop for columns, _ in parts)))
        for columns, read in parts:
            power[:, columns] += read
        return np.asarray(influence[..., None] * power[:, None])

    def typical(self, layer: str) -> float:
        """The layer's RMS activity or, if that is less, the RMS weighted by channels' influence."""
        power, influence = self.power[layer], self.influence[layer]
        weighted = np.average(power, weights=influence if influence.any() else None)
        return math.sqrt(min(power.mean(), weighted))

    def scaled(self, scales: Mapping[str, Array]) -> "Sensitivity":
        """That of the same function, with each channel's state multiplied by its scale."""
        power = {name: own * scales[name] ** 2 for name, own in self.power.items()}
        influence = {name: own / scales[name] ** 2 for name, own in self.influence.items()}
        return Sensitivity(self.network, power, influence)


def measure_sensitivity(network: Network, weights: Mapping[str, Array], x: Array) -> Sensitivity:
    """Random errors at the output, sent back, estimate every channel's influence in one pass."""
    random = np.random.default_rng(0)
    power, influence = ({e.name: np.zeros(e.shape[0]) for e in network.layers} for _ in range(2))
    for chunk in chunks(network, len(x)):
        floats = FloatNetwork(network, weights)
        states, errors = floats.forward(x[chunk]), dict[str, Array]()
        for layer in reversed(network.layers):
            name, state = layer.name, states[layer.name]
            if layer.role == "output":
                errors[name] = random.standard_normal(state.shape, np.float32)
                influence[name] += len(state) * layer.size / layer.shape[0]
                continue
            power[name] += _squares(layer, floats.phi(layer, state))
            power[name] += UNSEEN * _squares(layer, state.clip(*_reach(layer)))
            if layer.role == "hidden":
                heard = floats.feedback(layer, states, errors, {name: np.ones((), np.float32)})
                heard = np.broadcast_to(heard, state.shape)  # silence comes as a single 0
                errors[name] = heard * floats.slope(layer, state)
                influence[name] += _squares(layer, errors[name]) + UNSEEN * _squares(layer, heard)
    return Sensitivity(
        network,
        {e.name: power[e.name] * e.shape[0] / (len(x) * e.size) for e in network.layers},
        {name: each / len(x) for name, each in influence.items()},
    )


def _reach(layer: Layer) -> tuple[float, float]:
    most = max(map(abs, layer.activation.bounds))
    return -most, most


def _squares(layer: Layer, values: Array) -> Array:
    channels = values.reshape(len(values), layer.shape[0], -1)
    sums: Array = np.einsum("ncp,ncp->c", channels, channels, dtype=np.float64)
    return sums
