"""The operators and pools that this target supports. Reading the table needs no Lava."""

from collections.abc import Callable
from typing import Any, NamedTuple

from diffpc_compiler.ir import Graph, Synapse
from diffpc_compiler.runtime import Conv, Dense, Identity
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
    c = synapse.connection
    conv: Any = c.operator
    if synapse.transposed:  # a channel holds its slice of each filter that reads it
        kernels = conv.filters // conv.groups
        return size // conv.window.channels, kernels * conv.window.taps * c.averaged
    return conv.window.positions, c.fan_in


OPERATORS: dict[type, Lowering] = {
    Dense: Lowering("synapses", "DenseSynapse", _unshared),
    Conv: Lowering("conv", "ConvSynapse", _shared_by_channel),
    Identity: Lowering("synapses", "IdentitySynapse", _unshared),
}
MASKED: dict[type, Lowering] = {Dense: Lowering("sparse", "SparseSynapse", _unshared)}
"""The operators that have a process for masked weights. The others run a masked weight as 0."""
POOL_KINDS = ("avg", "max")


def lowering(graph: Graph, synapse: Synapse) -> Lowering:
    table = OPERATORS if graph.present(synapse) is None else OPERATORS | MASKED
    return table[type(synapse.connection.operator)]
