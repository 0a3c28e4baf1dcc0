"""A checked network: the graph of its layers, and its settings."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from diffpc_compiler.network.architecture import Architecture
from diffpc_compiler.network.layers import Layer
from diffpc_compiler.network.relaxation import Relaxation, plan_relaxation, scalar_errors
from diffpc_compiler.network.settings import Settings
from diffpc_compiler.support.caching import cached_property

LEAST_SHARE = 2.0**-60
"""Less of an error than this is lost in any format, so an update is not magnified further."""


@dataclass(frozen=True)
class Network(Architecture):
    settings: Settings = field(default_factory=Settings)
    places: Mapping[str, str] = field(default_factory=dict, compare=False, repr=False)
    """`file:line` of each layer's name and each statement's keyword, for messages."""

    chosen: Relaxation | None = field(default=None, compare=False, repr=False)
    """What the automatic settings have come to, for some weights."""

    @cached_property
    def relaxation(self) -> Relaxation:
        """That which is chosen or, until there are weights, that for a curvature of 1."""
        return self.chosen or plan_relaxation(self, self.settings, lambda layer, above: 1.0, {})

    def relaxing(self, relaxation: Relaxation | None) -> "Network":
        return self if relaxation == self.chosen else replace(self, chosen=relaxation)

    @property
    def starts_at_rest(self) -> bool:
        """Whether the hidden layers start with no error, and stay near their predictions."""
        return self.settings.starts_at_rest and not self.moves_freely

    def nudge(self, output: Layer) -> float:
        """The share of an output's error that its clamp keeps."""
        return self.settings.infer.nudge * output.loss_weight

    def gamma(self, layer: Layer) -> float:
        """The rate γ at which a hidden layer relaxes."""
        return self.relaxation.gammas[layer.name]

    @property
    def set_rates(self) -> dict[str, float]:
        """Each γ that the text sets and some layer uses, by its layer or by `schedule`."""
        shared = self.settings.schedule.gamma
        rates = {h.name if h.gamma else "schedule": h.gamma or shared for h in self.hidden}
        return {owner: gamma for owner, gamma in rates.items() if gamma}

    def unweighted(self, layer: str) -> float:
        """1 / π, which turns the layer's error into x − x_F. It may round to 0, where π cannot."""
        return 2.0 ** -self.relaxation.precisions[layer]

    def thresholds(self, cycles: int | None = None) -> list[float]:
        """T(t) for each tick of relaxation, or of so many cycles, before a layer scales it."""
        return self.settings.schedule.thresholds(
            cycles or self.relaxation.cycles, self.relaxation.n
        )

    @cached_property
    def update_gains(self) -> dict[str, float]:
        """What each layer's updates are divided by: β, and what automatic rates let through.

        Adam remembers a gradient's size for a thousand steps, so a layer whose rate fell would
        otherwise stop learning.
        """
        above = {layer.name: [c.target for c in self.above(layer.name)] for layer in self.hidden}
        shares = dict.fromkeys((layer.name for layer in self.predicted), 1.0)
        if self.settings.schedule.gamma is None and not self.moves_freely:
            shares |= scalar_errors(
                self, self.relaxation, lambda layer, e: max(e[t] for t in above[layer.name])
            )
        return {
            name: self.settings.infer.nudge * max(share, LEAST_SHARE)
            for name, share in shares.items()
        }

    def weight_bits(self) -> dict[str, int]:
        """The bits of each weight, which are those of the layer that it feeds."""
        usual = self.settings.quantize.weights
        return {c.weight: self.layer(c.target).bits or usual for c in self.connections if c.weight}

    def at(self, name: str) -> str:
        """The `file:line: ` that starts a message about a layer or statement, if it has one."""
        return f"{self.places[name]}: " if name in self.places else ""
