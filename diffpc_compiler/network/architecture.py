"""The graph of a network's layers, apart from its settings."""

from dataclasses import dataclass

from diffpc_compiler.network.layers import Connection, Layer
from diffpc_compiler.support.caching import cached_property


@dataclass(frozen=True)
class Architecture:
    """Layers in topological order, and their connections. It is all that emitted code needs.

    The host holds a sample as two rows: all inputs end to end, and all outputs likewise.
    """

    layers: tuple[Layer, ...]
    connections: tuple[Connection, ...]
    input_range: tuple[float, float] = (0.0, 1.0)
    has_range: bool = False
    """Whether the text declares that range. If not, it holds only until inputs are measured."""

    @cached_property
    def inputs(self) -> tuple[Layer, ...]:
        return tuple(layer for layer in self.layers if layer.role == "input")

    @cached_property
    def hidden(self) -> tuple[Layer, ...]:
        return tuple(layer for layer in self.layers if layer.role == "hidden")

    @cached_property
    def outputs(self) -> tuple[Layer, ...]:
        return tuple(layer for layer in self.layers if layer.role == "output")

    @cached_property
    def predicted(self) -> tuple[Layer, ...]:
        """The layers that have a prediction, and so an error: all but the inputs."""
        return tuple(layer for layer in self.layers if layer.role != "input")

    @cached_property
    def input(self) -> Layer:
        """The only input, for where users' files and arrays meet the network."""
        (only,) = self.inputs
        return only

    @cached_property
    def output(self) -> Layer:
        """The only output, likewise."""
        (only,) = self.outputs
        return only

    @cached_property
    def input_size(self) -> int:
        return sum(layer.size for layer in self.inputs)

    @cached_property
    def output_size(self) -> int:
        return sum(layer.size for layer in self.outputs)

    @cached_property
    def columns(self) -> dict[str, slice]:
        """Where each input and each output lies in its row."""
        columns = {}
        for layers in (self.inputs, self.outputs):
            start = 0
            for layer in layers:
                columns[layer.name] = slice(start, start := start + layer.size)
        return columns

    def layer(self, name: str) -> Layer:
        return self._by_name[name][0]

    def into(self, layer: str) -> list[Connection]:
        return list(self._by_name[layer][1])

    def out_of(self, layer: str) -> list[Connection]:
        return list(self._by_name[layer][2])

    @cached_property
    def _by_name(self) -> dict[str, tuple[Layer, list[Connection], list[Connection]]]:
        index = {each.name: (each, list[Connection](), list[Connection]()) for each in self.layers}
        for c in self.connections:
            index[c.target][1].append(c)
            index[c.source][2].append(c)
        return index

    @cached_property
    def depths(self) -> dict[str, int]:
        """The number of connections on the longest path from an input to each layer."""
        depths: dict[str, int] = {}
        for layer in self.layers:
            depths[layer.name] = max(
                (depths[c.source] + 1 for c in self.into(layer.name)), default=0
            )
        return depths

    @property
    def depth(self) -> int:
        return max(self.depths.values())

    def weight_shapes(self) -> dict[str, tuple[int, ...]]:
        """The name and PyTorch shape of every weight."""
        shapes: dict[str, tuple[int, ...]] = {}
        for c in self.connections:
            if c.weight:
                outputs, inputs, *kernel = c.operator.weight_shape
                shape = (outputs, c.first_input + inputs, *kernel)
                shapes[c.weight] = max(shape, shapes.get(c.weight, shape))
        return shapes

    def parameter_shapes(self) -> dict[str, tuple[int, ...]]:
        """The same for every weight and bias, layer by layer."""
        weights, shapes = self.weight_shapes(), dict[str, tuple[int, ...]]()
        for layer in self.layers:
            shapes |= {c.weight: weights[c.weight] for c in self.into(layer.name) if c.weight}
            shapes |= {bias.name: (bias.channels,) for bias in layer.biases}
        return shapes

    @cached_property
    def parameter_gains(self) -> dict[str, float]:
        """What multiplies each weight and bias before it is rounded to integers."""
        weights = {c.weight: c.weight_gain for c in self.connections if c.weight}
        return weights | {bias.name: bias.gain for layer in self.layers for bias in layer.biases}

    def is_shared(self, connection: Connection) -> bool:
        """Whether another connection uses its weight too."""
        return sum(c.weight == connection.weight for c in self.into(connection.target)) > 1
