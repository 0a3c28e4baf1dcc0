"""A trial: some settings for a network, and what came of training with them."""

import math
from dataclasses import dataclass, field
from typing import TypeAlias

from diffpc_compiler.frontend import parse_network
from diffpc_compiler.frontend.overrides import PassOverride, override_texts, split_overrides
from diffpc_compiler.network import Network
from diffpc_compiler.passes import Passes, Pipeline, configure
from diffpc_compiler.passes.resolving import settable
from diffpc_compiler.runtime.scores import Score
from diffpc_compiler.support.caching import cached_property

Point: TypeAlias = dict[str, str]
"""A value for each searched key, as `--set` would take it."""


@dataclass(frozen=True)
class NetworkTemplate:
    """The `.dpc` text that is being tuned, and the overrides and passes of every trial."""

    text: str
    filename: str
    overrides: tuple[str, ...]
    passes: Passes = None

    def split(self, point: Point) -> tuple[list[str], list[PassOverride]]:
        """The overrides at this point: the network's, and the passes'."""
        return split_overrides(self._at(point), self._settable)

    def pipeline(self, point: Point) -> Pipeline:
        return configure(self.passes, self._at(point))[0]

    def is_option(self, key: str) -> bool:
        """Whether the key names an option of a pass, and not a setting of the network."""
        return bool(split_overrides([f"{key}="], self._settable)[1])

    def network(self, point: Point) -> Network:
        return parse_network(self.text, filename=self.filename, overrides=self.split(point)[0])

    @cached_property
    def _settable(self) -> list[str]:
        return settable(self.passes)

    def _at(self, point: Point) -> list[str]:
        return [*self.overrides, *override_texts(point)]


@dataclass(frozen=True)
class Outcome:
    """A trained network's score on samples that it has not seen, and its last epoch's costs."""

    score: Score
    ticks: int
    """The ticks of one relaxation."""
    weight_bits: int
    """The size of all its weights."""
    neurons: int
    error_spikes_per_neuron: float
    bits_per_neuron: float
    """The bits sent for priming, activity and errors together."""

    @property
    def objective(self) -> float:
        """The value to maximise: the accuracy or, for regression, the loss negated."""
        return -self.score.loss if self.score.accuracy is None else self.score.accuracy

    @property
    def standard_error(self) -> float:
        """The standard error of `objective`. For a loss, it takes the residuals to be Gaussian."""
        share = self.score.accuracy
        variance = 2 * self.score.loss**2 if share is None else share * (1 - share)
        return math.sqrt(variance / self.score.samples)

    @property
    def cost(self) -> tuple[float, ...]:
        return self.ticks, self.weight_bits, self.bits_per_neuron * self.neurons


@dataclass(frozen=True)
class Trial:
    """One training run with some settings. Once it has run, it has an outcome or an error."""

    number: int
    settings: Point
    is_final: bool = False
    """Whether this is the chosen trial's rerun on all the training data, scored on the test."""
    outcome: Outcome | None = None
    error: str | None = None
    seconds: float = field(default=0.0, compare=False)

    def __str__(self) -> str:
        if not self.outcome:
            return f"{self.title} failed: {self.error}" if self.error else self.title
        data = "test" if self.is_final else "validation"
        return f"{self.title}: {data} {self.outcome.score}; {self.seconds:.2f} s"

    @property
    def title(self) -> str:
        return f"trial {self.number} ({' '.join(override_texts(self.settings))})"
