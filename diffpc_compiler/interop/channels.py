"""Which channel each row of a weight feeds, and which each column reads.

A layer's channels are its first axis, so a vector's are its neurons. A weight is seen as
`[groups, rows, columns, taps]`, and only a grouped convolution has more than one group.
"""

from collections.abc import Iterator, Mapping

from diffpc_compiler.data.samples import Array
from diffpc_compiler.network import Connection, Network


def users(network: Network, weight: str) -> list[Connection]:
    """The connections that share the weight. All feed the same neurons."""
    return [c for c in network.connections if c.weight == weight]


def grouped(c: Connection, values: Array) -> Array:
    """The connection's weight, or its part of it, as `[groups, rows, columns, taps]`."""
    rows, groups = c.operator.outputs_first(values), c.operator.groups
    return rows.reshape(groups, len(rows) // groups, rows.shape[1], -1)


def ungrouped(c: Connection, blocks: Array) -> Array:
    """The inverse of `grouped`."""
    kernel = c.operator.weight_shape[2:]
    return c.operator.outputs_first(blocks.reshape(-1, blocks.shape[2], *kernel))


def columns_of(c: Connection) -> slice:
    """The columns of its `grouped` weight that the connection uses."""
    return slice(c.first_input, c.first_input + _counts(c)[1])


def _counts(c: Connection) -> tuple[int, ...]:
    """The rows and the columns in each group of the connection's part."""
    shape = c.operator.weight_shape
    return (shape[0] // c.operator.groups, shape[1])[:: 1 if c.operator.input_axis else -1]


def by_neuron(network: Network, layer: str, values: Mapping[str, Array]) -> Array:
    """The layer's value for each channel, repeated for each of the channel's neurons."""
    return values[layer].repeat(network.layer(layer).size // len(values[layer]))


def by_row(network: Network, weight: str, values: Mapping[str, Array]) -> Array:
    """`[groups, rows, positions]`: the value of the channel of each neuron that a row feeds."""
    c = users(network, weight)[0]
    fed = by_neuron(network, c.target, values)[c.neurons]
    return fed.reshape(c.operator.groups, _counts(c)[0], -1)


def by_column(
    network: Network, weight: str, values: Mapping[str, Array]
) -> Iterator[tuple[slice, Array]]:
    """Each connection's columns, and `[groups, columns]` values of the channels that they read."""
    for c in users(network, weight):
        own, columns = values[c.source], _counts(c)[1]
        read = own.repeat(c.operator.groups * columns // len(own)).reshape(-1, columns)
        yield columns_of(c), read
