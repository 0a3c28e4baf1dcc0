"""Layers, their biases, and the connections between them."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from diffpc_compiler.network.activations import Activation, Linear
from diffpc_compiler.network.losses import BinaryCrossEntropy, Loss, SquaredError
from diffpc_compiler.network.operators import Operator, Pool, Winners
from diffpc_compiler.support.caching import cached_property

if TYPE_CHECKING:
    from numpy.typing import NDArray

UNIT = 0.0, 1.0


@dataclass(frozen=True)
class Bias:
    """One value for each of `channels` runs of `repeat` neurons, from neuron `offset` on."""

    name: str
    channels: int
    repeat: int = 1
    offset: int = 0
    gain: float = 1.0
    """What multiplies it. `add_to` and `collect` leave this out, as its integers have it."""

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


class Delay(NamedTuple):
    """What `source` showed when it was primed, so many `frames` ago."""

    source: str
    frames: int

    @property
    def name(self) -> str:
        """That of the layer which holds it. No text can give a layer such a name."""
        return f"{self.source}@{self.frames}"


@dataclass(frozen=True)
class Layer:
    """A population of neurons with a state x. Later layers see φ(x).

    The host sets an `input` or a `delay`. A `passive` layer is a hidden one that stays as priming
    left it, as no error of its own could change a weight.
    """

    name: str
    role: Literal["input", "delay", "passive", "hidden", "output"]
    shape: tuple[int, ...]
    activation: Activation = Linear()  # noqa: RUF009 (it is frozen)
    biases: tuple[Bias, ...] = ()
    dropout: float = 0.0
    error_scale: float | None = None
    gamma: float | None = None
    bits: int | None = None
    """Its own error scale, rate γ, and bits in an incoming weight. None means the settings'."""
    loss: Loss = SquaredError()  # noqa: RUF009
    """Only an output's is used."""
    loss_weight: float = 1.0
    """What multiplies an output's error in training, beside those of other outputs."""
    learn: bool = True
    range: tuple[float, float] | None = None
    """That of an input, if the text declares one. An input that is inferred keeps to it."""
    is_latent: bool = False
    """Whether it is a hidden layer that no connection feeds."""
    delay: Delay | None = None
    definition: str = field(default="", compare=False, repr=False)
    """The canonical text of its prediction, which the connections are too flat to give back."""

    @cached_property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_fed(self) -> bool:
        return self.role in ("input", "delay")

    @property
    def is_frozen(self) -> bool:
        """Whether its weights and biases, if it has any, never change."""
        return not self.learn or self.role == "passive"

    @property
    def has_prior(self) -> bool:
        """Whether its prediction pulls on it. That of an inferred input does not."""
        return self.range is None

    @property
    def span(self) -> tuple[float, float]:
        """An input's range. Unless that is declared, it holds only until inputs are measured."""
        return self.range or UNIT

    @property
    def classes(self) -> int:
        """How many classes an output tells apart: one a neuron, or two for a single sigmoid."""
        return 2 if self.size == 1 and isinstance(self.loss, BinaryCrossEntropy) else self.size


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
    """Where its part of the weight starts, along its operator's `input_axis`."""
    offset: int = 0
    """The neuron of the target that its first output feeds."""
    term: int = 0
    """Its place among the connections into the target, so that no two are equal."""
    weight_gain: float = 1.0
    synapse_gain: float = 1.0
    """The factors of its `gain`. One is rounded into its weight; its synapses apply the other."""

    def __hash__(self) -> int:
        return hash((self.target, self.term))  # which is many times quicker than all its fields

    @property
    def kind(self) -> str:
        """What it is made of, in the language's words."""
        return (f"{self.pool.kind}pool, " if self.pool else "") + self.operator.kind

    @property
    def has_winners(self) -> bool:
        return self.pool is not None and self.pool.has_winners

    @property
    def is_sliding(self) -> bool:
        """Whether it treats its source as channels of pixels: by a pool, or with a kernel."""
        return self.pool is not None or len(self.operator.weight_shape) > 2

    @property
    def neurons(self) -> slice:
        """The part of the target that it feeds."""
        return slice(self.offset, self.offset + self.operator.outputs)

    @property
    def span(self) -> slice:
        """The part of its weight that it uses, along its operator's `input_axis`."""
        count = self.operator.weight_shape[self.operator.input_axis]
        return slice(self.first_input, self.first_input + count)

    @property
    def gain(self) -> float:
        return self.weight_gain * self.synapse_gain

    @property
    def averaged(self) -> int:
        """The number of values that its pool adds up for each input of its operator."""
        return self.pool.divisor if self.pool else 1

    @property
    def divisor(self) -> float:
        """`forward`, `transpose` and `outer` leave out a division by this, to stay in integers.

        It is an average's count over the gain, and goes with weights as users see them.
        """
        return self.averaged / self.gain

    @property
    def fan_in(self) -> int:
        return self.operator.fan_in * self.averaged

    @property
    def fan_out(self) -> int:
        return self.operator.fan_out * (self.pool.window.overlap if self.pool else 1)

    def with_weight(self, name: str | None) -> Connection:
        """The same path through a whole tensor of this name, if one is given."""
        return replace(self, weight=name, first_input=0) if name else self

    def part(self, weights: Mapping[str, NDArray[Any]]) -> Any:
        """A view of its part of its weight, or None if it has none."""
        if self.weight is None:
            return None
        return weights[self.weight][(slice(None),) * self.operator.input_axis + (self.span,)]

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
        return self.operator.outer(e[:, self.neurons], self.pooled(x, winners))
