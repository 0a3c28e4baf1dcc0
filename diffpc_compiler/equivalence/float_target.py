"""The `float` target, which runs the oracle in place of a machine."""

from dataclasses import dataclass, replace
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray

from diffpc_compiler.backend import Engine, Footprint, Setup, Target
from diffpc_compiler.backend.engine import Watch
from diffpc_compiler.backend.optimizer import Gradients, Products
from diffpc_compiler.backend.results import Run
from diffpc_compiler.backend.tensors import Tensors
from diffpc_compiler.equivalence.float_pc import Arrays, FloatNetwork, Rule
from diffpc_compiler.errors import CompileError
from diffpc_compiler.formats.curvature import choose_relaxation
from diffpc_compiler.runtime import Batch
from diffpc_compiler.support.plugins import unknown

FOOTPRINT = Footprint(weight=8)


@dataclass(frozen=True)
class FloatTarget(Target):
    name, footprint = "float", FOOTPRINT
    rule: Rule = "lagged"

    def engine(self, setup: Setup) -> Engine:
        if self.rule not in get_args(Rule):
            raise CompileError(unknown("rule", self.rule, get_args(Rule)))
        return FloatEngine(setup, self.rule)


class FloatEngine(Engine):
    """Trains in float32, and predicts and relaxes in float64."""

    footprint = FOOTPRINT
    _relaxed: tuple[FloatNetwork, Arrays, Arrays]
    """The last iteration's network, the states that its update sees, and its errors."""

    def __init__(self, setup: Setup, rule: Rule) -> None:
        super().__init__(setup)
        if rule == "backprop" and setup.network.moves_freely:
            raise CompileError("backprop cannot infer a layer's state; use the rule lagged or eq7")
        self.rule: Rule = rule
        if setup.formats:
            self.network = self.network.relaxing(setup.formats.relaxation)
        else:
            self.review()
        self._predicted, self._settled = np.zeros((0, 0)), (Arrays(), Arrays())

    @staticmethod
    def beside(engine: Engine, rule: Rule) -> "FloatEngine":
        """One with the weights that another engine really uses, and the choices in its formats."""
        weights = Tensors(engine.network.parameter_shapes())
        weights.assign(engine.weights())
        return FloatEngine(replace(engine.setup, parameters=weights, formats=engine.formats), rule)

    def weights(self) -> dict[str, NDArray[np.float32]]:
        return {name: values.copy(order="C") for name, values in self.parameters.items()}

    def predict(self, batch: Batch) -> NDArray[np.float64]:
        self.prime(batch, np.float64)
        return self._predicted

    def relax(self, batch: Batch) -> Run:
        states, errors = self._settle(batch, *self.prime(batch, np.float64))
        silence = [{n: np.zeros(x.shape, np.int64) for n, x in d.items()} for d in (states, errors)]
        return Run(states, errors, *silence)

    def iterate(self, batch: Batch) -> None:
        network, primed = self.prime(batch, np.float32)
        if batch.y is not None:
            states, errors = self._settle(batch, network, primed)
            self._relaxed = network, network.seen(states, primed), errors

    @np.errstate(all="ignore")  # a divergence is reported, not warned of
    def sum_updates(self, batch: Batch, gain: float, out: Gradients, products: Products) -> None:
        network, states, errors = self._relaxed
        if self.rule != "backprop":
            errors = {name: e / self.network.update_gains[name] for name, e in errors.items()}
        whole = [c for c in self.network.connections if c not in products]
        for name, gradient in network.gradients(states, errors, whole).items():
            np.multiply(gradient, -gain, out=out[name])
        for c, product in products.items():
            product.pre[...] = c.pooled(network.activity(c, states), network.winners[c])[0]
            product.post[...] = errors[c.target][0, c.neurons] * (gain / c.divisor)

    def predicted(self) -> NDArray[np.float64]:
        return self._predicted

    def fitted(self) -> NDArray[np.float64]:
        if self.network.inputs:
            return self._predicted
        states, errors = self._settled
        return np.hstack(
            [states[o.name] - errors[o.name] for o in self.network.outputs], dtype=float
        )

    @np.errstate(all="ignore")
    def infer(self, batch: Batch, watch: Watch) -> None:
        network, primed = self.prime(batch, np.float64)
        y = np.hstack([network.held[layer.name] for layer in self.network.outputs])
        for number, cycle in enumerate(network.cycles(primed, y, self.rule)):
            watch(number, cycle.states.__getitem__, cycle.errors.__getitem__)

    @np.errstate(all="ignore")
    def energies(self, batch: Batch) -> tuple[float, float]:
        if self.rule == "backprop":  # which has no relaxation to diverge
            return 0.0, 0.0
        return self.starting_energy(batch), self.final_energy(batch, *self._settled)

    @np.errstate(all="ignore")
    def review(self, probe: Batch | None = None, *, is_late: bool = False) -> None:
        if self.rule != "backprop":
            self.sizes = self.measure(probe) if probe else self.sizes
            relaxation = choose_relaxation(self.network, self.parameters, self.sizes)
            self.network = self.network.relaxing(relaxation)

    def prime(self, batch: Batch, dtype: Any) -> tuple[FloatNetwork, Arrays]:
        gains: Arrays = {}
        for layer in self.network.layers:
            if layer.dropout and batch.keys is not None:
                kept = np.empty((len(batch), layer.size), np.int32)
                self.sampler.gains(batch, layer, kept)
                gains[layer.name] = (kept != 0).astype(dtype) / (1 - layer.dropout)
        weights = {name: w.astype(dtype, copy=False) for name, w in self.parameters.items()}
        layers = self.network.predicted if self.network.holds_neurons else ()
        held = {layer.name: batch.held_in(layer) for layer in layers}
        network = FloatNetwork(self.network, weights, gains, held=held)
        delayed = {layer.name: batch.recall(layer).astype(dtype) for layer in self.network.delays}
        primed = network.forward(self.sampler.floats(batch).astype(dtype, copy=False), delayed)
        if batch.frames:
            shown = map(self.network.layer, self.network.longest_delays)
            batch.frames.keep({e.name: network.phi(e, primed[e.name]) for e in shown})
        self._predicted = network.outputs(primed).astype(np.float64, copy=False)
        return network, primed

    @np.errstate(all="ignore")
    def _settle(self, batch: Batch, network: FloatNetwork, primed: Arrays) -> tuple[Arrays, Arrays]:
        y = batch.targets(self.network.output_size).astype(next(iter(primed.values())).dtype)
        self._settled = self._relax(network, primed, y)
        return self._settled

    def _relax(
        self, network: FloatNetwork, primed: Arrays, y: NDArray[Any]
    ) -> tuple[Arrays, Arrays]:
        """The states and errors after relaxing towards the targets."""
        return network.relax(primed, y, self.rule)
