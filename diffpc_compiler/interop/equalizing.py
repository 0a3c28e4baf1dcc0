"""Cross-layer equalisation: rescaling channels so that one step suits all of a tensor's weights.

relu(s·x) = s·relu(x) for s > 0. So a channel's incoming weights can be multiplied by s, and its
outgoing ones divided by it, and the float network stays the same. The scales minimise what
rounding adds to the output's squared error, which for each weight tensor is

    step² / 12 · Σ power of the channels that it reads · Σ influence of those that it feeds

and likewise for each layer's activity. A step follows its tensor's peak, so the sum is convex in
log s.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import networkx as nx
import numpy as np

from diffpc_compiler.data.samples import Array
from diffpc_compiler.formats import Format
from diffpc_compiler.interop.adapting import LEVELS
from diffpc_compiler.interop.channels import by_column, by_neuron, by_row, grouped, ungrouped, users
from diffpc_compiler.interop.sensitivity import Sensitivity
from diffpc_compiler.network import LeakyReLU, Linear, Network, ReLU

FIXED = 0
"""The number of the scale that stays 1."""
NORM = 24
"""A tensor's peak is taken as this norm of it, which unlike a maximum has a slope everywhere."""
MOST_ROUNDS, SETTLED = 400, 1e-3
REACH = math.log(2**14)
"""The largest |log s|."""

Slopes = Iterator[tuple[Array, Array, Array]]
"""Numbers of scales, and how much the error rises and falls with the logarithm of each."""


def equalize(
    weights: Mapping[str, Array], sensitivity: Sensitivity
) -> tuple[dict[str, Array], Sensitivity]:
    """Parameters that give the same floats and lose less to rounding, and their sensitivity."""
    network = sensitivity.network
    numbers = _number_scales(network, whole_layers=False)
    tensors = {n: _Tensor.of(n, weights[n], numbers, sensitivity) for n in network.weight_shapes()}
    logs = np.zeros(1 + max(own.max() for own in numbers.values()))
    for _ in range(MOST_ROUNDS):
        rise, fall = np.zeros((2, len(logs)))
        parts = [tensor.slopes(logs) for tensor in tensors.values()]
        for part in (*parts, _activity_slopes(sensitivity, numbers, logs)):
            for at, up, down in part:
                rise += np.bincount(at.ravel(), up.ravel(), len(logs))
                fall += np.bincount(at.ravel(), down.ravel(), len(logs))
        free = (rise > 0) & (fall > 0) & (np.arange(len(logs)) != FIXED)
        step = (np.log(fall[free]) - np.log(rise[free])).clip(-4, 4) / (2 * NORM)
        logs[free] = (logs[free] + step).clip(-REACH, REACH)
        if np.abs(step).max(initial=0) < SETTLED:
            break
    scales = _keeping_power(sensitivity, {name: np.exp(logs[at]) for name, at in numbers.items()})
    return _scaled(network, weights, scales), sensitivity.scaled(scales)


def _number_scales(network: Network, *, whole_layers: bool) -> dict[str, Array]:
    """The number of each channel's scale. Channels share one if they must, as across a skip."""
    own, count = dict[str, Array](), FIXED + 1
    for layer in network.layers:
        own[layer.name] = np.arange(count, count := count + layer.shape[0])
    ties = list(_ties(network, own)) + [(each[0], each) for each in own.values() if whole_layers]
    graph = nx.empty_graph(count)
    for first, second in ties:
        graph.add_edges_from(
            divmod(tie, count) for tie in np.unique(first * count + second).tolist()
        )
    numbers = np.zeros(count, np.int64)
    for number, members in enumerate(sorted(nx.connected_components(graph), key=min)):
        numbers[list(members)] = number
    return {name: numbers[channels] for name, channels in own.items()}


def _ties(network: Network, channels: Mapping[str, Array]) -> Iterator[tuple[Array, Array]]:
    """Pairs of channels that must have the same scale."""
    for layer in network.layers:
        if layer.role != "hidden" or not isinstance(layer.activation, Linear | ReLU | LeakyReLU):
            yield np.array(FIXED), channels[layer.name]
    for c in network.connections:
        if not c.weight:
            fed = by_neuron(network, c.target, channels)[c.neurons]
            yield channels[c.source][:, None], fed.reshape(len(channels[c.source]), -1)
    for weight in network.weight_shapes():
        rows, columns = by_row(network, weight, channels), _columns(network, weight, channels)
        yield rows[..., :1], rows
        yield from ((columns[:, at], read) for at, read in by_column(network, weight, channels))


def _columns(network: Network, weight: str, values: Mapping[str, Array]) -> Array:
    """`[groups, columns]`: the value of one of the channels that each column reads."""
    parts = list(by_column(network, weight, values))
    columns = np.zeros_like(parts[0][1], shape=(len(parts[0][1]), max(at.stop for at, _ in parts)))
    for at, read in parts:
        columns[:, at] = read
    return columns


@dataclass(frozen=True)
class _Tensor:
    """A weight's share of the error. Neighbouring columns with one scale count as one."""

    rows: Array
    columns: Array
    """The numbers of their scales."""
    peaks: Array
    """(|weight| / the tensor's peak) ** NORM, `[groups, rows, columns]`."""
    errors: Array
    """What rounding each at the present step adds to the error. A weight of 0 adds nothing."""

    @classmethod
    def of(
        cls, name: str, values: Array, numbers: Mapping[str, Array], sensitivity: Sensitivity
    ) -> "_Tensor":
        network = sensitivity.network
        sizes = np.abs(grouped(users(network, name)[0], values))
        rows, columns = by_row(network, name, numbers)[..., 0], _columns(network, name, numbers)
        runs, peak = np.flatnonzero(np.diff(columns, prepend=-1).any(axis=0)), float(sizes.max())
        peaks = np.maximum.reduceat(sizes.max(axis=3), runs, axis=2).astype(float) / (peak or 1)
        step = peak / Format(network.weight_bits()[name], 0).limit
        errors = sensitivity.of(name) * np.count_nonzero(sizes, axis=3) * step**2
        errors = np.add.reduceat(errors, runs, axis=2)
        return cls(rows, columns[:, runs], peaks.clip(1e-10) ** NORM, errors)

    def slopes(self, logs: Array) -> Slopes:
        fed, read = logs[self.rows], logs[self.columns]
        row_peaks, column_peaks = _sums(self.peaks, np.exp(NORM * fed), np.exp(-NORM * read))
        total = row_peaks.sum()
        influence = np.exp(-2 * fed) * total ** (2 / NORM)
        row_errors, column_errors = _sums(self.errors, influence, np.exp(2 * read))
        yield self.rows, row_peaks / total * row_errors.sum(), row_errors
        yield self.columns, column_errors, column_peaks / total * row_errors.sum()


def _sums(matrices: Array, rows: Array, columns: Array) -> tuple[Array, Array]:
    """The sum of each row and of each column, once the rows and columns have these factors."""
    across, down = matrices @ columns[..., None], rows[:, None] @ matrices
    return rows * across[..., 0], columns * down[:, 0]


def _activity_slopes(sensitivity: Sensitivity, numbers: Mapping[str, Array], logs: Array) -> Slopes:
    """A layer's activity has one step too, which follows its RMS."""
    for layer in sensitivity.network.hidden:
        at = numbers[layer.name]
        power = sensitivity.power[layer.name] * np.exp(2 * logs[at]) / (len(at) * LEVELS**2)
        influence = sensitivity.influence[layer.name] * np.exp(-2 * logs[at])
        yield at, power * influence.sum(), influence * power.sum()


def _keeping_power(sensitivity: Sensitivity, scales: Mapping[str, Array]) -> dict[str, Array]:
    """The scales, with each layer as active as it was. The error does not depend on that."""
    numbers = _number_scales(sensitivity.network, whole_layers=True)
    before, after = np.zeros((2, len(numbers) + 1))
    for name, power in sensitivity.power.items():
        before[numbers[name][0]] += power.mean()
        after[numbers[name][0]] += (power * scales[name] ** 2).mean()
    factors = np.sqrt(np.divide(before, after, out=np.ones_like(after), where=after > 0))
    factors[FIXED] = 1
    return {name: own * factors[numbers[name]] for name, own in scales.items()}


def _scaled(
    network: Network, weights: Mapping[str, Array], scales: Mapping[str, Array]
) -> dict[str, Array]:
    scaled = {}
    for name in network.weight_shapes():
        factors = by_row(network, name, scales)[..., :1] / _columns(network, name, scales)[:, None]
        c = users(network, name)[0]
        values = grouped(c, weights[name]) * factors[..., None]
        scaled[name] = ungrouped(c, values).astype(np.float32)
    for layer in network.predicted:
        for bias in layer.biases:
            factors = by_neuron(network, layer.name, scales)[bias.neurons][:: bias.repeat]
            scaled[bias.name] = (weights[bias.name] * factors).astype(np.float32)
    return scaled
