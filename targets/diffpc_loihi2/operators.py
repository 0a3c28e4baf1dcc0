"""The operators and pools that this target supports. Reading the table needs no Lava."""

import math
from collections.abc import Callable
from typing import NamedTuple

from diffpc_compiler.ir import Graph, Synapse
from diffpc_compiler.runtime import Conv, ConvTranspose, Dense, Identity
from diffpc_loihi2.widths import fan_in


class Lowering(NamedTuple):
    """How one kind of operator runs in Lava, and how a core stores its weights."""

    module: str
    synapse: str
    """The `LavaSynapse` subclass in that module of `runtime`. Importing it would need Lava."""
    sharing: Callable[[Synapse, int], tuple[int, int]]
    """Given the receiver's size: how many neurons share a set of weights, and the set's size."""


def _unshared(synapse: Synapse, size: int) -> tuple[int, int]:
    return 1, fan_in(synapse)


def _shared_by_channel(synapse: Synapse, size: int) -> tuple[int, int]:
    """A receiving channel holds a kernel for each sending channel of its group."""
    c, operator = synapse.connection, synapse.connection.operator
    axis = operator.input_axis if synapse.transposed else 1 - operator.input_axis
    channels = operator.weight_shape[axis] * (operator.groups if axis else 1)
    receivers = size if synapse.transposed else operator.outputs
    return receivers // channels, math.prod(operator.weight_shape) // channels * c.averaged


OPERATORS: dict[type, Lowering] = {
    Dense: Lowering("synapses", "DenseSynapse", _unshared),
    Conv: Lowering("conv", "ConvSynapse", _shared_by_channel),
    ConvTranspose: Lowering("conv", "ConvTransposeSynapse", _shared_by_channel),
    Identity: Lowering("synapses", "IdentitySynapse", _unshared),
}
MASKED: dict[type, Lowering] = {Dense: Lowering("sparse", "SparseSynapse", _unshared)}
"""The operators that have a process for masked weights. The others run a masked weight as 0."""
POOL_KINDS = ("avg", "max")


def lowering(graph: Graph, synapse: Synapse) -> Lowering:
    table = OPERATORS if graph.present(synapse) is None else OPERATORS | MASKED
    return table[type(synapse.connection.operator)]
