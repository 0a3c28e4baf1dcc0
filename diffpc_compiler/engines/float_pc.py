"""Float predictive coding, and backprop beside it.

This is the oracle that the fixed-point targets are checked against, so it shares nothing with
the IR. With ε_l = x_l − (b_l + W_l · φ(x_below)), the energy is E = ½ Σ ‖ε_l‖².
"""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias, get_args

import numpy as np
from numpy.typing import NDArray

from diffpc_compiler.engines.engine import Engine, Setup, Target
from diffpc_compiler.errors import CompileError
from diffpc_compiler.network import Activation, Connection, Layer, Network
from diffpc_compiler.operators import Winners
from diffpc_compiler.plugins import unknown
from diffpc_compiler.results import Run
from diffpc_compiler.training.batches import Batch

Rule: TypeAlias = Literal["lagged", "eq7", "backprop"]
Arrays: TypeAlias = dict[str, NDArray[Any]]


class Cycle(NamedTuple):
    """The end of one cycle of relaxation."""

    states: Arrays
    errors: Arrays
    steps: Arrays
    """What γ multiplied, in each hidden layer."""


def between_kinks(activation: Activation, x: NDArray[Any]) -> NDArray[np.bool_]:
    floor, ceiling = activation.floor, activation.ceiling
    return (x > (-np.inf if floor is None else floor)) & (x < (ceiling or np.inf))


@dataclass(frozen=True)
class FloatNetwork:
    """A network with its weights, and one batch's dropout gains and max-pool winners."""

    network: Network
    weights: Mapping[str, NDArray[Any]]
    gains: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    winners: dict[Connection, Winners] = field(default_factory=dict)

    def phi(self, layer: Layer, x: NDArray[Any]) -> NDArray[Any]:
        if layer.activation.floor is not None:
            x = x.clip(layer.activation.floor, layer.activation.ceiling)
        return x * self.gains[layer.name] if layer.name in self.gains else x

    def slope(self, layer: Layer, x: NDArray[Any], gates: Arrays | None = None) -> NDArray[Any]:
        """φ′(x), which is 0 at a kink."""
        inside = gates[layer.name] if gates else between_kinks(layer.activation, x)
        slope: NDArray[Any] = inside * self.gains.get(layer.name, x.dtype.type(1))
        return slope

    def activity(self, connection: Connection, states: Arrays) -> NDArray[Any]:
        return self.phi(self.network.layer(connection.source), states[connection.source])

    def prediction(self, layer: Layer, states: Arrays) -> NDArray[Any]:
        """b + Σ W · φ(x_below)"""
        x = states[self.network.input.name]
        total = np.zeros((len(x), layer.size), x.dtype)
        for bias in layer.biases:
            bias.add_to(total, self.weights[bias.name])
        for c in self.network.into(layer.name):
            drive = c.forward(c.part(self.weights), self.activity(c, states), self.winners[c])
            total[:, c.neurons] += drive / c.divisor
        return total

    def feedback(
        self, layer: Layer, states: Arrays, errors: Arrays, gates: Arrays | None = None
    ) -> NDArray[Any]:
        """φ′(x) · Σ Wᵀ · ε_above"""
        total = sum(
            c.transpose(c.part(self.weights), errors[c.target], self.winners[c]) / c.divisor
            for c in self.network.out_of(layer.name)
            if errors[c.target].any()
        )
        return np.asarray(self.slope(layer, states[layer.name], gates) * total)

    def forward(self, x: NDArray[Any]) -> Arrays:
        """Priming. It also chooses the winners of each max-pool that has none yet."""
        states = {self.network.input.name: x}
        for layer in self.network.layers[1:]:
            for c in self.network.into(layer.name):
                if c not in self.winners:
                    self.winners[c] = c.choose(self.activity(c, states)) if c.pool else None
            states[layer.name] = self.prediction(layer, states)
        return states

    @property
    def is_fixed(self) -> bool:
        return self.network.settings.infer.predictions == "fixed"

    def seen(self, states: Arrays, primed: Arrays) -> Arrays:
        """The states at which φ′, and the φ(x) of a weight update, are taken."""
        return primed if self.is_fixed else states

    def predictions(self, states: Arrays, primed: Arrays) -> Arrays:
        """Each layer's prediction. It keeps its primed value until a layer below has moved."""
        if self.is_fixed:
            return {layer.name: primed[layer.name] for layer in self.network.layers[1:]}
        moved = {n for n, x in states.items() if x is not primed[n] and (x != primed[n]).any()}
        return {
            layer.name: self.prediction(layer, states)
            if any(c.source in moved for c in self.network.into(layer.name))
            else primed[layer.name]
            for layer in self.network.layers[1:]
        }

    def cycles(
        self,
        primed: Arrays,
        y: NDArray[Any],
        rule: Rule = "lagged",
        *,
        start: Arrays | None = None,
        gates: Sequence[Arrays] | None = None,
    ) -> Iterator[Cycle]:
        """Each cycle's x += γ · (x_F − x + φ′(x) · Wᵀ · ε_above).

        In `eq7`, ε is that of the current states. In `lagged`, as in DiffPC, each layer's ε is
        latched just after its own step, against a prediction from before the step below.
        `start` replaces the primed states of some hidden layers. `gates` says for each cycle
        where each hidden layer's φ′ is not 0, in place of what its own states say.
        """
        schedule, hidden = self.network.settings.schedule, self.network.layers[1:-1]
        states = primed | (start or {}) | {self.network.output.name: y}
        errors = {layer.name: 0 * primed[layer.name] for layer in self.network.layers[1:]}
        for number in range(schedule.cycles):
            seen, predicted, steps = self.seen(states, primed), self.predictions(states, primed), {}
            if rule == "eq7":
                errors = {name: states[name] - x_F for name, x_F in predicted.items()}
            for layer in hidden:
                pull = self.feedback(layer, seen, errors, gates[number] if gates else None)
                steps[layer.name] = predicted[layer.name] - states[layer.name] + pull
            states = states | {n: states[n] + schedule.gamma * step for n, step in steps.items()}
            errors = {name: states[name] - x_F for name, x_F in predicted.items()}
            yield Cycle(states, errors, steps)

    def relax(
        self, primed: Arrays, y: NDArray[Any], rule: Rule, start: Arrays | None = None
    ) -> tuple[Arrays, Arrays]:
        """The states and errors after the last of `cycles`, or backprop's errors."""
        if rule == "backprop":
            errors = {layer.name: 0 * primed[layer.name] for layer in self.network.layers[1:]}
            errors[self.network.output.name] = y - primed[self.network.output.name]
            for layer in reversed(self.network.layers[1:-1]):
                errors[layer.name] = self.feedback(layer, primed, errors)
            return primed, errors
        states, errors, _ = deque(self.cycles(primed, y, rule, start=start), maxlen=1)[0]
        if rule == "eq7":
            errors = {n: states[n] - x_F for n, x_F in self.predictions(states, primed).items()}
        return states, errors

    def gradients(
        self, states: Arrays, errors: Arrays, connections: Sequence[Connection] | None = None
    ) -> Arrays:
        """∂E/∂W = −ε · φ(x_below)ᵀ, for these connections or all, and ∂E/∂b = −ε, as means."""
        chosen = [
            c
            for c in (self.network.connections if connections is None else connections)
            if c.weight
        ]
        gradients = {c.weight: np.zeros_like(self.weights[c.weight]) for c in chosen if c.weight}
        slopes = {name: error / -len(error) for name, error in errors.items()}
        for c in chosen:
            outer = c.outer(slopes[c.target] / c.divisor, self.activity(c, states), self.winners[c])
            c.part(gradients)[...] += outer
        for layer in self.network.layers:
            gradients |= {bias.name: bias.collect(slopes[layer.name]) for bias in layer.biases}
        return gradients


@dataclass(frozen=True)
class FloatTarget(Target):
    name = "float"
    rule: Rule = "lagged"

    def engine(self, setup: Setup) -> Engine:
        if self.rule not in get_args(Rule):
            raise CompileError(unknown("rule", self.rule, get_args(Rule)))
        return FloatEngine(setup, self.rule)


class FloatEngine(Engine):
    """Trains in float32, and predicts and relaxes in float64."""

    def __init__(self, setup: Setup, rule: Rule) -> None:
        super().__init__(setup)
        self.rule: Rule = rule
        self._energies, self._predicted = (0.0, 0.0), np.zeros((0, 0))

    def weights(self) -> dict[str, NDArray[np.float32]]:
        return {name: values.copy(order="C") for name, values in self.parameters.items()}

    def predict(self, batch: Batch) -> NDArray[np.float64]:
        return self.prime(batch, np.float64)[1][self.network.output.name]

    def relax(self, batch: Batch) -> Run:
        states, errors = self.settle(batch, *self.prime(batch, np.float64))
        silence = [{n: np.zeros(x.shape, np.int64) for n, x in d.items()} for d in (states, errors)]
        return Run(states, errors, *silence)

    def differentiate(self, batch: Batch, out: Mapping[str, NDArray[Any]]) -> NDArray[np.float64]:
        network, primed = self.prime(batch, np.float32)
        states, errors = self.settle(batch, network, primed)
        with np.errstate(all="ignore"):
            for name, gradient in network.gradients(network.seen(states, primed), errors).items():
                out[name][...] = gradient
        return primed[self.network.output.name].astype(np.float64)

    def predicted(self) -> NDArray[Any]:
        return self._predicted

    def energies(self, batch: Batch) -> tuple[float, float]:
        return self._energies

    def prime(self, batch: Batch, dtype: Any) -> tuple[FloatNetwork, Arrays]:
        x = np.empty((len(batch), self.network.input.size), np.float32)
        self.feeder.inputs(batch, x)
        gains: Arrays = {}
        for layer in self.network.layers:
            if layer.dropout and batch.keys is not None:
                kept = np.empty((len(batch), layer.size), np.int32)
                self.feeder.gains(batch, layer, kept)
                gains[layer.name] = (kept != 0).astype(dtype) / (1 - layer.dropout)
        weights = {name: w.astype(dtype, copy=False) for name, w in self.parameters.items()}
        network = FloatNetwork(self.network, weights, gains)
        primed = network.forward(x.astype(dtype))
        self._predicted = primed[self.network.output.name]
        return network, primed

    @np.errstate(all="ignore")  # a divergence is reported, not warned of
    def settle(
        self, batch: Batch, network: FloatNetwork, primed: Arrays, start: Arrays | None = None
    ) -> tuple[Arrays, Arrays]:
        """The states and errors after relaxing towards the batch's targets."""
        output = self.network.output
        y = batch.targets(output.size).astype(primed[output.name].dtype)
        states, errors = network.relax(primed, y, self.rule, start)
        if self.rule != "backprop":  # which has no relaxation to diverge
            self._energies = _squares([y - primed[output.name]]), _squares(errors.values())
        return states, errors


def _squares(arrays: Iterable[NDArray[Any]]) -> float:
    return sum(float(np.vdot(array, array)) for array in arrays)
