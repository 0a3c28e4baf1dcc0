"""The graph of a network's layers, apart from its settings."""

from dataclasses import dataclass
from typing import Literal

from diffpc_compiler.network.layers import UNIT, Connection, Layer
from diffpc_compiler.support.caching import cached_property


@dataclass(frozen=True)
class Architecture:
    """Layers in topological order, and their connections. It is all that emitted code needs.

    The host holds a sample as two rows: all inputs end to end, and all outputs likewise.
    """

    layers: tuple[Layer, ...]
    connections: tuple[Connection, ...]
    holds_neurons: bool = False
    """Whether it is for free inference, in which the host may hold any neuron at a value."""

    @cached_property
    def inputs(self) -> tuple[Layer, ...]:
        return tuple(layer for layer in self.layers if layer.role == "input")

    @cached_property
    def delays(self) -> tuple[Layer, ...]:
        return tuple(layer for layer in self.layers if layer.delay)

    @cached_property
    def hidden(self) -> tuple[Layer, ...]:
        """The layers that relax."""
        return tuple(layer for layer in self.layers if layer.role == "hidden")

    @cached_property
    def outputs(self) -> tuple[Layer, ...]:
        return tuple(layer for layer in self.layers if layer.role == "output")

    @cached_property
    def predicted(self) -> tuple[Layer, ...]:
        """The layers that have a prediction, and so an error: all that the host does not set."""
        return tuple(layer for layer in self.layers if not layer.is_fed)

    @cached_property
    def has_latents(self) -> bool:
        return any(layer.is_latent for layer in self.layers)

    @property
    def moves_freely(self) -> bool:
        """Whether priming says little, so that relaxation must carry the layers all the way."""
        return self.holds_neurons or self.has_latents

    @cached_property
    def longest_delays(self) -> dict[str, int]:
        """For each layer that some delay reads, the most frames for which it must be kept."""
        return dict(sorted(layer.delay for layer in self.layers if layer.delay))

    @cached_property
    def input(self) -> Layer:
        """The inputs as users' files and arrays meet them: the only one, or else their row."""
        return _as_one(self.inputs, "input")

    @cached_property
    def output(self) -> Layer:
        """The outputs, likewise."""
        return _as_one(self.outputs, "output")

    @cached_property
    def input_range(self) -> tuple[float, float]:
        """The least that holds every input's `span`."""
        lows, highs = zip(*[layer.span for layer in self.inputs] or [UNIT], strict=True)
        return min(lows), max(highs)

    @cached_property
    def has_range(self) -> bool:
        """Whether the text declares the range of every input."""
        return all(layer.range for layer in self.inputs)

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

    def above(self, layer: str) -> list[Connection]:
        """Those `out_of` it along which errors come back."""
        return [c for c in self.out_of(layer) if self.layer(c.target).role != "passive"]

    def readers(self, layer: str) -> list[Connection]:
        """Those that carry its activity, in the present frame or a later one."""
        delays = (each.name for each in self.delays if self.origin(each.name).name == layer)
        return [c for name in (layer, *delays) for c in self.out_of(name)]

    def origin(self, name: str) -> Layer:
        """The layer or, for a delay, the one whose activity it holds."""
        layer = self.layer(name)
        return self.layer(layer.delay.source) if layer.delay else layer

    @cached_property
    def _by_name(self) -> dict[str, tuple[Layer, list[Connection], list[Connection]]]:
        index = {each.name: (each, list[Connection](), list[Connection]()) for each in self.layers}
        for c in self.connections:
            index[c.target][1].append(c)
            index[c.source][2].append(c)
        return index

    @cached_property
    def depths(self) -> dict[str, int]:
        """The number of connections on the longest path to each layer."""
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
                own, axis = c.operator.weight_shape, c.operator.input_axis
                shape = (*own[:axis], c.span.stop, *own[axis + 1 :])
                shapes[c.weight] = max(shape, shapes.get(c.weight, shape))
        return shapes

    def parameter_shapes(self) -> dict[str, tuple[int, ...]]:
        """The same for every weight and bias, layer by layer."""
        weights, shapes = self.weight_shapes(), dict[str, tuple[int, ...]]()
        for layer in self.layers:
            shapes |= {c.weight: weights[c.weight] for c in self.into(layer.name) if c.weight}
            shapes |= {bias.name: (bias.channels,) for bias in layer.biases}
        return shapes

    @property
    def can_learn(self) -> bool:
        """Whether any weight or bias is not `frozen`."""
        return self.frozen != self.parameter_shapes().keys()

    @cached_property
    def frozen(self) -> frozenset[str]:
        """The names of the weights and biases that never change."""
        layers = [layer for layer in self.predicted if layer.is_frozen]
        weights = (c.weight for layer in layers for c in self.into(layer.name) if c.weight)
        return frozenset((*weights, *(bias.name for layer in layers for bias in layer.biases)))

    @cached_property
    def parameter_gains(self) -> dict[str, float]:
        """What multiplies each weight and bias before it is rounded to integers."""
        weights = {c.weight: c.weight_gain for c in self.connections if c.weight}
        return weights | {bias.name: bias.gain for layer in self.layers for bias in layer.biases}

    def is_shared(self, connection: Connection) -> bool:
        """Whether another connection uses its weight too."""
        return sum(c.weight == connection.weight for c in self.into(connection.target)) > 1


def _as_one(layers: tuple[Layer, ...], role: Literal["input", "output"]) -> Layer:
    name, size = "+".join(layer.name for layer in layers), sum(layer.size for layer in layers)
    return layers[0] if len(layers) == 1 else Layer(name, role, (size,))
