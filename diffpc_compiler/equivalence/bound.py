"""How far a correct fixed-point run can be from lagged float PC, for each neuron of each sample.

The bound follows the oracle through its cycles. It adds each rounding that the formats allow and
each gap that the thresholds can leave, and sends the sum through |W|. It reads the thresholds,
the formats, the weights and the oracle's states, and nothing of the run that it bounds.
docs/testing.md gives the recurrence.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from diffpc_compiler.equivalence.float_pc import Arrays, Cycle, FloatNetwork
from diffpc_compiler.equivalence.thresholds import remaining, threshold_rows
from diffpc_compiler.formats import GAIN_FRACTION, Formats, dropout_gain
from diffpc_compiler.network import Connection, Layer
from diffpc_compiler.passes.rule import GAMMA_FRACTION
from diffpc_compiler.passes.terms import FACTOR_FRACTION

FLOAT32 = 2.0**-23
"""The relative error of rounding a sum to float32 and scaling it."""


class Bound:
    """It starts at the end of priming. `advance` takes it through a cycle."""

    def __init__(self, oracle: FloatNetwork, formats: Formats, primed: Arrays) -> None:
        self.states: Arrays = {}
        """Bounds |x_T − x|."""
        self.errors: Arrays = {}
        """Bounds |e_T − ε|."""
        self._oracle, self._network, self._formats = oracle, oracle.network, formats
        self._sizes = {name: np.abs(weight) for name, weight in oracle.weights.items()}
        self._zero = {name: np.zeros_like(x) for name, x in primed.items()}
        self._sent = dict(self._zero)  # bounds |x_A − φ(x)|, for the x in `_told`
        self._returned = dict(self._zero)  # bounds |e_A − ε|
        self._last, self._told = Cycle(primed, self._zero, {}, {}), primed
        if self._network.settings.prime.kind == "graded":
            self._prime_graded(primed)
        else:
            self._prime_ternary(primed)

    def advance(self, cycle: Cycle, gates: Arrays, thresholds: NDArray[np.float64]) -> None:
        """Take in the oracle's next cycle, in which φ′ had these gates."""
        for layer in self._network.predicted:
            name, drive = layer.name, self._drive(layer)
            if layer.role == "passive":
                self.errors[name] = self._zero[name]
                continue
            if layer.role == "output":  # it is clamped by its loss, to a target that is rounded
                spreads = layer.loss.spreads(drive, self._step(layer))
                self.states[name], self.errors[name] = (self._zero[name] + s for s in spreads)
                if self._network.nudge(layer) not in (0, 1):  # it is 0 where nothing is held
                    self._nudge(layer, drive, cycle.errors[name])
                if (held := self._oracle.held.get(name)) is not None:  # or it is its prediction
                    self.states[name] = np.where(np.isnan(held), drive, self.states[name])
                    self.errors[name] = np.where(np.isnan(held), 0, self.errors[name])
                continue
            gamma = self._network.gamma(layer)
            rounded = max(1, round(gamma * 2**GAMMA_FRACTION)) / 2**GAMMA_FRACTION
            fresh = rounded * self._pull(layer, gates[name]) + self._error_step(layer) / 2
            fresh += abs(rounded - gamma) * np.abs(cycle.steps[name])
            precision = self._network.relaxation.precisions[name]
            leak = rounded * layer.has_prior
            kept = (1 - leak) * (self.states[name] + drive)
            self.errors[name] = np.ldexp(kept, precision) + fresh
            self.states[name] = (
                (1 - leak) * self.states[name] + leak * drive + np.ldexp(fresh, -precision)
            )
            if self._formats.error_shift(name):  # x_T drops the error's last bits
                self.states[name] += self._step(layer)
            if name in self._oracle.held:
                self._hold(layer)
                is_free = np.isnan(self._oracle.held[name]) & layer.has_prior
                self.errors[name] = np.where(is_free, self.errors[name], self.states[name] + drive)
        if not self._oracle.is_fixed:
            self._track_activity(cycle.states, thresholds)
        for name, bound in self.errors.items():
            scale = 2.0 ** -self._formats.layers[name].error_scale
            moved = np.abs(cycle.errors[name] - self._last.errors[name])
            gap = self._returned[name] + moved + bound
            self._returned[name] = remaining(gap, scale * thresholds) + bound
        self._last = cycle

    def updates(self) -> Arrays:
        """Bounds the error of Σ post · preᵀ, and of Σ post, over the samples."""
        formats, bounds = (
            self._formats.layers,
            {n: 0 * w for n, w in self._sizes.items() if n not in self._network.frozen},
        )
        for layer in (layer for layer in self._network.predicted if not layer.is_frozen):
            error, terms = np.abs(self._last.errors[layer.name]), self._network.into(layer.name)
            post = self.errors[layer.name] + formats[layer.name].post.step / 2
            post = post + (error + post) * FLOAT32 * len(terms)
            for c in (c for c in terms if c.weight):
                activity = np.abs(self._oracle.activity(c, self._told))
                pre = self._sent[c.source] + formats[c.source].pre.step / 2
                winners = self._oracle.winners[c]
                total = c.outer(post, activity + pre, winners) + c.outer(error, pre, winners)
                c.part(bounds)[...] += total / c.divisor
            bounds |= {bias.name: bias.gain * bias.collect(post) for bias in layer.biases}
        return bounds

    def _nudge(self, layer: Layer, drive: NDArray[Any], error: NDArray[Any]) -> None:
        """Turn an output's bounds into those of x_F + β · (x_T − x_F), where β is rounded."""
        name, beta = layer.name, self._network.nudge(layer)
        rounded = round(beta * 2**FACTOR_FRACTION) / 2**FACTOR_FRACTION
        fresh = self._step(layer) / 2 + abs(rounded / beta - 1) * np.abs(error)
        self.states[name] = abs(rounded) * self.states[name] + (1 - rounded) * drive + fresh
        self.errors[name] = abs(rounded) * self.errors[name] + fresh

    def _hold(self, layer: Layer) -> None:
        """A held neuron is off by its rounding. So, at most, is one that its range has stopped."""
        half, free = self._step(layer) / 2, self.states[layer.name]
        free = free if layer.has_prior else np.maximum(free, half)
        self.states[layer.name] = np.where(np.isnan(self._oracle.held[layer.name]), free, half)

    def _prime_graded(self, primed: Arrays) -> None:
        for layer in self._network.layers:
            self.states[layer.name] = self._drive(layer)
            if layer.name in self._oracle.held and layer.role != "output":
                self._hold(layer)
            self._sent[layer.name] = self._activity(layer, primed[layer.name])
            if not layer.is_fed:  # it rounds to the grid, and inwards to it at a bound
                grid = 2.0 ** -self._formats.layers[layer.name].activity_grid
                self._sent[layer.name] += (
                    grid if any(map(_is_rounded, layer.activation.bounds)) else grid / 2
                )

    def _prime_ternary(self, primed: Arrays) -> None:
        """The oracle's forward pass, one connection a cycle, is what the spikes are chasing."""
        settings, inputs = self._network.settings, (*self._network.inputs, *self._network.delays)
        self._told = self._zero
        for layer in self._network.predicted:  # x_A starts at 0, which φ(0) need not be
            self._sent[layer.name] = np.abs(self._oracle.phi(layer, self._zero[layer.name]))
        for thresholds in threshold_rows(self._network, self._formats, settings.prime.cycles):
            # Winners are not settled yet. A maximum moves by no more than its inputs do.
            winners = {
                c: c.choose(self._oracle.activity(c, self._told)) for c in self._network.connections
            }
            now = replace(self._oracle, winners=winners)
            states = {layer.name: primed[layer.name] for layer in inputs}
            for layer in self._network.layers:
                self.states[layer.name] = self._drive(layer, is_choosing=True)
                if not layer.is_fed:
                    states[layer.name] = now.prediction(layer, self._told)
            self._track_activity(states, thresholds, is_priming=True)
        for layer in self._network.layers:
            self._sent[layer.name] += self._moved(layer, primed)
        self._told = primed
        self.states = {layer.name: self._drive(layer) for layer in self._network.layers}

    def _track_activity(
        self, states: Arrays, thresholds: NDArray[np.float64], *, is_priming: bool = False
    ) -> None:
        for layer in self._network.layers:
            if layer.role == "output" or (layer.role == "passive" and not is_priming):
                continue
            if layer.is_fed and self._network.settings.prime.kind == "graded":
                continue  # it was sent whole
            wanted = self._activity(layer, states[layer.name])
            gap = self._sent[layer.name] + self._moved(layer, states) + wanted
            scale = 2.0 ** -self._formats.layers[layer.name].activity_scale
            self._sent[layer.name] = remaining(gap, scale * thresholds) + wanted
        self._told = states

    def _moved(self, layer: Layer, states: Arrays) -> NDArray[Any]:
        new, old = (self._oracle.phi(layer, each[layer.name]) for each in (states, self._told))
        return np.asarray(np.abs(new - old))

    def _activity(self, layer: Layer, x: NDArray[Any]) -> NDArray[Any]:
        """Bounds |φ(x_T) − φ(x)|, for the φ that the layer computes."""
        activation, reach, half = layer.activation, self.states[layer.name], self._step(layer) / 2
        bound = activation.spread(x, reach)
        if activation.constants or activation.slope_tolerance:  # so its IR form rounds
            bound = bound + activation.tolerance(np.abs(x) + reach) + half
        if layer.name in self._oracle.gains:
            bound = bound * self._oracle.gains[layer.name]
            bound += (np.abs(self._oracle.phi(layer, x)) + bound) * _gain_error(layer) + half
        return np.asarray(bound)

    def _drive(self, layer: Layer, *, is_choosing: bool = False) -> NDArray[Any]:
        """Bounds the error of x_F. The input's is that of rounding it."""
        if layer.is_fed:
            return self._zero[layer.name] + self._step(layer) / 2
        total = self._zero[layer.name].copy()
        for c in self._network.into(layer.name):
            sent = self._sent[c.source]
            sent = sent + self._mean_error(c) * (
                np.abs(self._oracle.activity(c, self._told)) + sent
            )
            winners = c.choose(sent) if is_choosing else self._oracle.winners[c]
            total[:, c.neurons] += c.forward(c.part(self._sizes), sent, winners) / c.divisor
        return total

    def _pull(self, layer: Layer, gates: NDArray[Any]) -> NDArray[Any]:
        """Bounds the error of φ′ · e_B, where the oracle's φ′ is `gates`."""
        feedback = self._feedback(layer)
        bound: NDArray[Any] = np.abs(gates * 1.0) * feedback
        if tolerance := layer.activation.slope_tolerance:
            whole = {layer.name: np.ones_like(gates)}
            heard = self._oracle.feedback(layer, self._last.states, self._last.errors, whole)
            bound += tolerance * (np.abs(heard) + feedback) + self._error_step(layer) / 2
        return bound

    def _feedback(self, layer: Layer) -> NDArray[Any]:
        """Bounds the error of e_B, once it is rounded to the error's format and dropped out."""
        half, is_dropped = self._error_step(layer) / 2, layer.name in self._oracle.gains
        gain_error = _gain_error(layer) if is_dropped else 0.0
        total = self._zero[layer.name] + half * (1 + gain_error)
        for c in self._network.above(layer.name):
            returned, share = self._returned[c.target], self._mean_error(c)
            share += gain_error * (1 + share)
            returned = returned + share * (np.abs(self._last.errors[c.target]) + returned)
            total += c.transpose(c.part(self._sizes), returned, self._oracle.winners[c]) / c.divisor
        return total * self._oracle.gains[layer.name] + half if is_dropped else total

    def _mean_error(self, c: Connection) -> float:
        """The relative error of the factor by which a synapse applies an average and a gain."""
        factor, fraction = self._formats.multiplier(c)
        return abs(factor * c.averaged / c.synapse_gain / 2.0**fraction - 1)

    def _step(self, layer: Layer) -> float:
        return self._formats.layers[layer.name].state.step

    def _error_step(self, layer: Layer) -> float:
        return self._formats.layers[layer.name].error.step


def _gain_error(layer: Layer) -> float:
    """The relative error of dropout's rounded gain."""
    return abs(dropout_gain(layer) * (1 - layer.dropout) / 2.0**GAIN_FRACTION - 1)


def _is_rounded(bound: float) -> bool:
    return 0 < abs(bound) < math.inf
