"""A checked network: layers, the connections between them, and the settings."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

from diffpc_compiler.operators import Identity, Operator, Pool, Winners
from diffpc_compiler.settings import Settings

if TYPE_CHECKING:
    from numpy.typing import NDArray


@dataclass(frozen=True)
class Activation:
    """φ(x) clips x to [floor, ceiling]. None leaves that side open."""

    floor: float | None = None
    ceiling: float | None = None


@dataclass(frozen=True)
class Bias:
    """One value for each of `channels` runs of `repeat` neurons, from neuron `offset` on."""

    name: str
    channels: int
    repeat: int = 1
    offset: int = 0

    @property
    def neurons(self) -> slice:
        return slice(self.offset, self.offset + self.channels * self.repeat)

    def add_to(self, total: NDArray[Any], values: NDArray[Any]) -> None:
        """Add its values to an array whose last axis is the layer's neurons."""
        total[..., self.neurons] += values.repeat(self.repeat)

    def collect(self, errors: NDArray[Any]) -> NDArray[Any]:
        """The transpose of `add_to`, summed over the samples of `[N, size]`."""
        runs = errors[:, self.neurons].reshape(len(errors), self.channels, self.repeat)
        sums: NDArray[Any] = runs.sum(axis=(0, 2))
        return sums


@dataclass(frozen=True)
class Layer:
    """A population of neurons with a state x. Later layers see φ(x)."""

    name: str
    role: Literal["input", "hidden", "output"]
    shape: tuple[int, ...]
    activation: Activation = Activation()
    biases: tuple[Bias, ...] = ()
    dropout: float = 0.0
    error_scale: float | None = None
    """Overrides the schedule's `error_scale` for this layer."""
    definition: str = field(default="", compare=False, repr=False)
    """The canonical text of its prediction, which the connections are too flat to give back."""

    @cached_property
    def size(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True)
class Connection:
    """One path from φ(source) into the prediction of `target`: a pool, if any, then an operator.

    Sums and concatenations are spelt out as several connections. `dense(a + b, …)` is two that
    share a weight, and `dense(concat(a, b), …)` two that each use some of its inputs.
    """

    source: str
    target: str
    operator: Operator
    weight: str | None = None
    """The name of its weight, as in `Model.weights`. An `Identity` has none."""
    pool: Pool | None = None
    first_input: int = 0
    """Where its part of the weight starts, along the weight's second axis."""
    offset: int = 0
    """The neuron of the target that its first output feeds."""
    term: int = 0
    """Its place among the connections into the target, so that no two are equal."""

    @property
    def neurons(self) -> slice:
        """The part of the target that it feeds."""
        return slice(self.offset, self.offset + self.operator.outputs)

    @property
    def divisor(self) -> int:
        """`forward`, `transpose` and `outer` leave out a division by this, to stay in integers."""
        return self.pool.divisor if self.pool else 1

    @property
    def fan_in(self) -> int:
        return self.operator.fan_in * self.divisor

    @property
    def fan_out(self) -> int:
        return self.operator.fan_out * (self.pool.window.overlap if self.pool else 1)

    def part(self, weights: Mapping[str, NDArray[Any]]) -> Any:
        """A view of its part of its weight, or None if it has none."""
        if self.weight is None or isinstance(self.operator, Identity):
            return None
        stop = self.first_input + self.operator.weight_shape[1]
        return weights[self.weight][:, self.first_input : stop]

    def choose(self, x: NDArray[Any]) -> Winners:
        return self.pool.choose(x) if self.pool else None

    def pooled(self, x: NDArray[Any], winners: Winners) -> NDArray[Any]:
        return self.pool.forward(x, winners) if self.pool else x

    def forward(self, part: Any, x: NDArray[Any], winners: Winners = None) -> NDArray[Any]:
        """What the source's activity adds to `neurons`."""
        return self.operator.forward(part, self.pooled(x, winners))

    def transpose(self, part: Any, e: NDArray[Any], winners: Winners = None) -> NDArray[Any]:
        """What the whole target's error adds to the source's feedback."""
        back = self.operator.transpose(part, e[:, self.neurons])
        return self.pool.transpose(back, winners) if self.pool else back

    def outer(self, e: NDArray[Any], x: NDArray[Any], winners: Winners = None) -> NDArray[Any]:
        """e·xᵀ summed over the samples, in the shape of its part of the weight."""
        assert not isinstance(self.operator, Identity)
        return self.operator.outer(e[:, self.neurons], self.pooled(x, winners))


@dataclass(frozen=True)
class Network:
    """Layers are in topological order, from the one input to the one output."""

    layers: tuple[Layer, ...]
    connections: tuple[Connection, ...]
    input_range: tuple[float, float] = (0.0, 1.0)
    settings: Settings = field(default_factory=Settings)
    places: Mapping[str, str] = field(default_factory=dict, compare=False, repr=False)
    """`file:line` of each layer's name and each statement's keyword, for messages."""

    @property
    def input(self) -> Layer:
        return self.layers[0]

    @property
    def output(self) -> Layer:
        return self.layers[-1]

    def layer(self, name: str) -> Layer:
        return next(layer for layer in self.layers if layer.name == name)

    def into(self, layer: str) -> list[Connection]:
        return [connection for connection in self.connections if connection.target == layer]

    def out_of(self, layer: str) -> list[Connection]:
        return [connection for connection in self.connections if connection.source == layer]

    def depths(self) -> dict[str, int]:
        """The number of connections on the longest path from the input to each layer."""
        depths: dict[str, int] = {}
        for layer in self.layers:
            depths[layer.name] = max(
                (depths[connection.source] + 1 for connection in self.into(layer.name)), default=0
            )
        return depths

    def weight_shapes(self) -> dict[str, tuple[int, ...]]:
        """The name and PyTorch shape of every weight."""
        shapes: dict[str, tuple[int, ...]] = {}
        for c in self.connections:
            if c.weight and not isinstance(c.operator, Identity):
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

    def at(self, name: str) -> str:
        """The `file:line: ` that starts a message about a layer or statement, if it has one."""
        return f"{self.places[name]}: " if name in self.places else ""
