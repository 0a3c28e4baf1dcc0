"""A new network's weights."""

import math

import numpy as np

from diffpc_compiler.backend.tensors import Tensors
from diffpc_compiler.network import Network


def initial_parameters(network: Network, seed: int) -> Tensors:
    """Uniform weights that keep the activations' size from layer to layer, and zero biases.

    Activations that shrank with depth would soon be finer than a spike can express. The output
    starts small, so that its first errors are of the targets' size.
    """
    parameters = Tensors(network.parameter_shapes())
    random, peak = np.random.default_rng(seed), max(map(abs, network.input_range))
    for name, shape in network.weight_shapes().items():
        connection = next(c for c in network.connections if c.weight == name)
        source, target = network.layer(connection.source), network.layer(connection.target)
        gain = 1 / 6 if target.role == "output" else 1 / source.activation.passed
        if source.role == "input":
            gain *= 1 / 4 if network.settings.standardize else min(1, 1 / peak**2)
        # Terms that feed the same neurons share the variance, and a skip takes most of it.
        rivals = [c for c in network.into(target.name) if c.offset == connection.offset]
        shares = sum(3 if c.weight is None else c.first_input == 0 for c in rivals)
        variance = gain / (shares * math.prod(shape[1:]))
        values = parameters[name].T
        random.random(out=values, dtype=np.float32)
        values -= 0.5
        values *= 2 * math.sqrt(3 * variance)
    return parameters
