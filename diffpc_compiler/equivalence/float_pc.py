"""Float predictive coding, and backprop beside it.

This is the oracle that the fixed-point targets are checked against, so it imports only
NumPy and `network`. With the prediction x_F = b + W · φ(x_below) and the precision π, a layer's
error is ε = π · (x − x_F), and the energy is E = ½ Σ ‖ε‖² / π.

A low layer's move may be far below the last bit of its state. So relaxation keeps each layer's
`move`, π · (x − primed x), and never subtracts one state from another.
"""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from diffpc_compiler.network import Connection, Layer, Network, Winners

Rule: TypeAlias = Literal["lagged", "eq7", "backprop"]
Arrays: TypeAlias = dict[str, NDArray[Any]]


class Cycle(NamedTuple):
    """The end of one cycle of relaxation."""

    states: Arrays
    errors: Arrays
    steps: Arrays
    """−∂E/∂x, which γ / π multiplied, in each hidden layer."""
    moves: Arrays


@dataclass(frozen=True)
class FloatNetwork:
    """A network with its weights, and one batch's dropout gains and max-pool winners."""

    network: Network
    weights: Mapping[str, NDArray[Any]]
    gains: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    winners: dict[Connection, Winners] = field(default_factory=dict)
    held: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    """In free inference, the value of each neuron that is held, and NaN in each that is free."""

    def hold(self, layer: Layer, free: NDArray[Any]) -> NDArray[Any]:
        """The layer's states, if its free neurons would have these."""
        free = free if layer.has_prior else free.clip(*layer.span)
        held = self.held.get(layer.name)
        return free if held is None else np.where(np.isnan(held), free, held)

    def phi(self, layer: Layer, x: NDArray[Any]) -> NDArray[Any]:
        x = layer.activation.value(x)
        return x * self.gains[layer.name] if layer.name in self.gains else x

    def slope(self, layer: Layer, x: NDArray[Any], gates: Arrays | None = None) -> NDArray[Any]:
        """φ′(x), which is 0 at a kink."""
        inside = gates[layer.name] if gates else layer.activation.slope(x)
        slope: NDArray[Any] = inside * self.gains.get(layer.name, x.dtype.type(1))
        return slope

    def activity(self, connection: Connection, states: Arrays) -> NDArray[Any]:
        return self.phi(self.network.layer(connection.source), states[connection.source])

    def prediction(self, layer: Layer, states: Arrays) -> NDArray[Any]:
        """b + Σ W · φ(x_below)"""
        x = next(iter(states.values()))
        total = np.zeros((len(x), layer.size), x.dtype)
        for bias in layer.biases:
            bias.add_to(total, bias.gain * self.weights[bias.name])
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
            for c in self.network.above(layer.name)
            if errors[c.target].any()
        )
        return np.asarray(self.slope(layer, states[layer.name], gates) * total)

    def forward(self, x: NDArray[Any], delayed: Arrays | None = None) -> Arrays:
        """Priming. It also chooses the winners of each max-pool that has none yet.

        `delayed` has what each delay holds, unless these are the first frames of their sequences.
        """
        network = self.network
        states = {
            layer.name: np.zeros((len(x), layer.size), x.dtype)
            for layer in network.layers
            if layer.delay or layer.is_latent
        }
        states |= {layer.name: x[:, network.columns[layer.name]] for layer in network.inputs}
        states |= delayed or {}
        for layer in network.predicted:
            for c in network.into(layer.name):
                if c not in self.winners:
                    self.winners[c] = c.choose(self.activity(c, states)) if c.pool else None
            states[layer.name] = self.prediction(layer, states)
            if layer.role != "output":
                states[layer.name] = self.hold(layer, states[layer.name])
        return states

    def outputs(self, states: Arrays) -> NDArray[Any]:
        """The outputs' states, end to end."""
        return np.concatenate([states[layer.name] for layer in self.network.outputs], axis=1)

    def nudge(self, rule: Rule) -> float:
        """The β by which this rule multiplies the outputs' errors."""
        return 1.0 if rule == "backprop" else self.network.settings.infer.nudge

    def clamped(self, predictions: Arrays, y: NDArray[Any], rule: Rule = "lagged") -> Arrays:
        """The state at which each output's loss, and the nudge, hold it. NaN leaves it free."""
        states = {}
        for layer in self.network.outputs:
            own, wanted = predictions[layer.name], y[:, self.network.columns[layer.name]]
            state = layer.loss.nudged(own, wanted, self.nudge(rule) * layer.loss_weight)
            states[layer.name] = np.where(np.isnan(wanted), own, state) if self.held else state
        return states

    @property
    def is_fixed(self) -> bool:
        return self.network.settings.infer.predictions == "fixed"

    def seen(self, states: Arrays, primed: Arrays) -> Arrays:
        """The states at which φ′, and the φ(x) of a weight update, are taken."""
        return primed if self.is_fixed else states

    def chord(self, layer: Layer, x: NDArray[Any], step: NDArray[Any]) -> NDArray[Any]:
        """(φ(x + step) − φ(x)) / step, or φ′ halfway where rounding would spoil that."""
        there = x + step
        is_long = np.abs(step) > np.finfo(x.dtype).eps ** 0.5 * (1 + np.abs(x))
        rise, run = self.phi(layer, there) - self.phi(layer, x), np.where(is_long, there - x, 1)
        return np.where(is_long, rise / run, self.slope(layer, x + step / 2))

    def drifts(self, primed: Arrays, moves: Arrays) -> Arrays:
        """π · (x_F − primed x), for each layer, once the hidden ones have made these moves."""
        network, precisions = self.network, self.network.relaxation.precisions
        drifts = {layer.name: np.zeros_like(primed[layer.name]) for layer in network.predicted}
        for layer in network.hidden if self.held else ():  # which may start off their predictions
            drifts[layer.name] += self.prediction(layer, primed) - primed[layer.name]
        for layer in () if self.is_fixed else network.hidden:
            if (move := moves[name := layer.name]).any():
                change = move * self.chord(layer, primed[name], move * network.unweighted(name))
                for c in network.above(name):
                    share = 2.0 ** (precisions[c.target] - precisions[name]) / c.divisor
                    drive = c.forward(c.part(self.weights), change, self.winners[c])
                    drifts[c.target][:, c.neurons] += drive * share
        return drifts

    def at(
        self, primed: Arrays, moves: Arrays, drifts: Arrays, y: NDArray[Any]
    ) -> tuple[Arrays, Arrays]:
        """The states and errors after these moves, with the outputs clamped."""
        network = self.network
        predicted = {each.name: primed[each.name] + drifts[each.name] for each in network.outputs}
        clamped = self.clamped(predicted, y)
        states = {n: primed[n] + move * network.unweighted(n) for n, move in moves.items()}
        errors = {name: moves.get(name, 0) - drift for name, drift in drifts.items()}
        return primed | states | clamped, errors | {n: x - predicted[n] for n, x in clamped.items()}

    def cycles(
        self,
        primed: Arrays,
        y: NDArray[Any],
        rule: Rule = "lagged",
        *,
        start: Arrays | None = None,
        gates: Sequence[Arrays] | None = None,
    ) -> Iterator[Cycle]:
        """Each cycle's x += γ / π · (φ′(x) · Wᵀ · ε_above − π · (x − x_F)).

        In `eq7`, ε is that of the current states. In `lagged`, as in DiffPC, each layer's ε is
        latched just after its own step, against a prediction from before the step below.
        `start` has the moves with which some hidden layers begin. `gates` says for each cycle
        where each hidden layer's φ′ is not 0, in place of what its own states say.
        """
        network = self.network
        moves = {layer.name: 0 * primed[layer.name] for layer in network.hidden} | (start or {})
        errors = {layer.name: 0 * primed[layer.name] for layer in network.predicted}
        states = self.at(primed, moves, errors, y)[0]
        for number in range(network.relaxation.cycles):
            seen, drifts, steps = self.seen(states, primed), self.drifts(primed, moves), {}
            if rule == "eq7":
                errors = self.at(primed, moves, drifts, y)[1]
            for layer in network.hidden:
                pull = self.feedback(layer, seen, errors, gates[number] if gates else None)
                steps[layer.name] = (
                    layer.has_prior * (drifts[layer.name] - moves[layer.name]) + pull
                )
            moves = {
                n: moves[n] + gamma * steps[n] for n, gamma in network.relaxation.gammas.items()
            }
            for layer in network.hidden if self.held else ():
                origin = primed[layer.name]
                moves[layer.name] = self.hold(layer, origin + moves[layer.name]) - origin
            states, errors = self.at(primed, moves, drifts, y)
            yield Cycle(states, errors, steps, moves)

    def relax(
        self, primed: Arrays, y: NDArray[Any], rule: Rule, start: Arrays | None = None
    ) -> tuple[Arrays, Arrays]:
        """The states and errors after the last of `cycles`, or backprop's errors."""
        if rule == "backprop":
            errors = {layer.name: 0 * primed[layer.name] for layer in self.network.predicted}
            errors |= {name: x - primed[name] for name, x in self.clamped(primed, y, rule).items()}
            for layer in reversed(self.network.hidden):
                errors[layer.name] = self.feedback(layer, primed, errors)
            return primed, errors
        last = deque(self.cycles(primed, y, rule, start=start), maxlen=1)[0]
        if rule == "eq7":
            return self.at(primed, last.moves, self.drifts(primed, last.moves), y)
        return last.states, last.errors

    def gradients(
        self, states: Arrays, errors: Arrays, connections: Sequence[Connection] | None = None
    ) -> Arrays:
        """∂E/∂W = −ε · φ(x_below)ᵀ, for these connections or all, and ∂E/∂b = −ε, as means."""
        chosen = [
            c
            for c in (self.network.connections if connections is None else connections)
            if c.weight and c.weight not in self.network.frozen
        ]
        gradients = {c.weight: np.zeros_like(self.weights[c.weight]) for c in chosen if c.weight}
        slopes = {name: error / -len(error) for name, error in errors.items()}
        for c in chosen:
            outer = c.outer(slopes[c.target] / c.divisor, self.activity(c, states), self.winners[c])
            c.part(gradients)[...] += outer
        for layer in (layer for layer in self.network.layers if not layer.is_frozen):
            gradients |= {b.name: b.gain * b.collect(slopes[layer.name]) for b in layer.biases}
        return gradients
