"""Rounding weights so that their errors cancel on typical inputs, as GPTQ does.

A neuron's inputs are far from independent: rectified ones share a mean, and neighbouring pixels
are alike. So rounding each weight to its nearest step adds up to a large error in the sum. Here
the columns are rounded one after another, and each makes up for the errors of those before it, by
least squares on the inputs' second moments.
"""

from collections.abc import Mapping

import numpy as np

from diffpc_compiler.data.samples import Array
from diffpc_compiler.equivalence.float_pc import FloatNetwork
from diffpc_compiler.formats import Rounding
from diffpc_compiler.formats.weights import measure
from diffpc_compiler.interop.channels import columns_of, users
from diffpc_compiler.network import OUTSIDE, Connection, Conv, ConvTranspose, Network
from diffpc_compiler.runtime import chunks

BLOCK = 1152
"""Errors are made up for within this many columns, as the cost grows with its cube."""
MOST_PATCHES = 256
"""Of a convolution, from one sample."""
DAMPING = 0.05
"""The share of the mean power that is taken as independent noise, since data is unlike probes."""
LEAST_KEPT = 0.7
"""A finer step is tried if it clips the largest weight to no less than this share of itself."""

Moments = dict[tuple[int, int], list[Array]]
"""For each span of a weight's columns, Σ input · inputᵀ in blocks of `[groups, size, size]`."""


def round_weights(network: Network, weights: Mapping[str, Array], x: Array) -> dict[str, Array]:
    """Each weight tensor on the steps of a format, for prepared inputs like `x`."""
    moments, rounded = _second_moments(network, weights, x), {}
    for name, bits in network.weight_bits().items():
        swap, gain = users(network, name)[0].operator.outputs_first, network.parameter_gains[name]
        values = swap(np.asarray(weights[name], np.float32))
        # Steps are powers of two, so a peak just past one would leave half the integers unused.
        formats = (measure(values * share, bits, gain=gain).format for share in (1, LEAST_KEPT))
        choices = (
            _rounded(values, Rounding.of(f, gain), moments[name]) for f in dict.fromkeys(formats)
        )
        rounded[name] = swap(min(choices, key=lambda choice: choice[1])[0])
    return rounded


def _rounded(values: Array, format: Rounding, moments: Moments) -> tuple[Array, float]:
    """The tensor in this format, and the squared error that this adds to its products."""
    rounded, cost = np.array(values, order="C"), 0.0
    for (start, stop), blocks in moments.items():
        part, integers = values[:, start:stop], []
        steps = part.reshape(len(blocks[0]), -1, part[0].size) / np.float32(format.step)
        for block, moment in zip(_blocks(steps, axis=2), blocks, strict=True):
            damped = _damped(moment)
            integers.append(_compensated(block, damped, format.limit))
            errors = (integers[-1] - block) * format.step
            cost += float((errors @ damped * errors).sum())
        rounded[:, start:stop] = np.concatenate(integers, axis=2).reshape(part.shape) * format.step
    return rounded, cost


def _second_moments(network: Network, weights: Mapping[str, Array], x: Array) -> dict[str, Moments]:
    moments: dict[str, Moments] = {name: {} for name in network.weight_shapes()}
    random = np.random.default_rng(0)
    for chunk in chunks(network, len(x)):
        floats = FloatNetwork(network, weights)
        states = floats.forward(x[chunk])
        for c in network.connections:
            if c.weight:
                inputs = _patches(
                    c, c.pooled(floats.activity(c, states), floats.winners[c]), random
                )
                products = [block @ block.swapaxes(1, 2) for block in _blocks(inputs, axis=1)]
                span = columns_of(c).start, columns_of(c).stop
                sums = moments[c.weight].setdefault(
                    span, [np.zeros_like(each) for each in products]
                )
                for total, product in zip(sums, products, strict=True):
                    total += product
    return moments


def _patches(c: Connection, x: Array, random: np.random.Generator) -> Array:
    """What a row of the weight is multiplied by, `[groups, columns, cases]`."""
    match c.operator:
        case Conv(window):
            patches = window.gather(x)[..., random.permutation(window.positions)[:MOST_PATCHES]]
        case ConvTranspose(window, channels):
            # Each tap brings a pixel one position's value or, at `OUTSIDE`, an added 0.
            senders = np.full((window.taps, window.pixels + 1), OUTSIDE)
            np.put_along_axis(senders, window.table, np.arange(window.positions), axis=1)
            maps = np.pad(x.reshape(len(x), channels, -1), [(0, 0), (0, 0), (0, 1)])
            patches = maps[..., senders[:, random.permutation(window.pixels)[:MOST_PATCHES]]]
        case _:
            return x.T[None]
    return np.moveaxis(patches, 0, 2).reshape(c.operator.groups, -1, len(x) * patches.shape[3])


def _blocks(values: Array, axis: int) -> list[Array]:
    return np.array_split(values, -(-values.shape[axis] // BLOCK), axis)


def _damped(moments: Array) -> Array:
    count = moments.shape[1]
    power = np.trace(moments, axis1=1, axis2=2, dtype=float)[:, None, None] / count
    return np.asarray(moments + np.where(power > 0, DAMPING * power, 1) * np.eye(count))


def _compensated(steps: Array, moments: Array, limit: int) -> Array:
    """Integers near `[groups, rows, columns]` values. A weight of 0 stays 0.

    With moments = L·Lᵀ, a row's error e costs ‖e·L‖². L is triangular, so going from the last
    column to the first, each integer settles one more term of that sum.
    """
    count = steps.shape[2]
    factor = np.linalg.cholesky(moments)
    shares = (factor.swapaxes(1, 2) / np.diagonal(factor, axis1=1, axis2=2)[..., None]).astype(
        np.float32, "C"
    )
    values = steps.swapaxes(1, 2).copy()
    integers, errors = np.zeros_like(values), np.zeros_like(values)
    for at in reversed(range(count)):
        owed = (shares[:, at, None, at + 1 :] @ errors[:, at + 1 :])[:, 0]
        integers[:, at] = np.rint(values[:, at] + owed).clip(-limit, limit) * (values[:, at] != 0)
        errors[:, at] = values[:, at] - integers[:, at]
    return integers.swapaxes(1, 2)
