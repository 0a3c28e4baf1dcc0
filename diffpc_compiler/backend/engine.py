"""What `Model` needs of any target, fixed-point or float."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from operator import itemgetter
from typing import Any, ClassVar, TypeAlias

import numpy as np
from numpy.typing import NDArray

from diffpc_compiler.backend.footprint import GRADIENT, OPTIMIZER, TOTAL, Footprint, require_memory
from diffpc_compiler.backend.optimizer import Gradients, KernelOptimizer, Optimizer, Products
from diffpc_compiler.backend.parts import Outcome, part_size, parts_of
from diffpc_compiler.backend.pass_tensors import Kept
from diffpc_compiler.backend.results import Run, Traffic
from diffpc_compiler.backend.tensors import Tensors
from diffpc_compiler.data.storage import gather
from diffpc_compiler.errors import CompileError, Diverged, RunError
from diffpc_compiler.formats import Format, Formats, Sizes
from diffpc_compiler.formats.curvature import choose_relaxation
from diffpc_compiler.formats.loops import Loop, loops_of, restrain
from diffpc_compiler.formats.scales import sizes_of
from diffpc_compiler.native import KernelSampler
from diffpc_compiler.network import Network, Relaxation
from diffpc_compiler.passes import Pass
from diffpc_compiler.runtime import Batch, Roll, chunks
from diffpc_compiler.runtime.preparation import Preparation
from diffpc_compiler.runtime.rolls import predict_sequences
from diffpc_compiler.runtime.scores import output_energy
from diffpc_compiler.support.caching import cached_property

DIVERGED = 4
"""Relaxation should lower the energy. It has diverged if it multiplies it by this."""
ENOUGH, LIVES = 16, 3
"""A network has died if it gives `ENOUGH` samples one output, at `LIVES` checks in a row."""
OUTGROWN, ROOM = 0.85, 0.75
"""Once the γ that is due is under the first share of a layer's own, it gets the second of that."""
Reals: TypeAlias = Callable[[str], NDArray[Any]]
Watch: TypeAlias = Callable[[int, Reals, Reals], None]
"""It gets a cycle's number, and the means to read a layer's states and errors. If a format has
to widen, the cycles start again."""


@dataclass(frozen=True)
class Setup:
    """What an engine is made from. Training changes `parameters` in place."""

    network: Network
    parameters: Tensors
    preparation: Preparation
    passes: tuple[Pass, ...]
    formats: Formats | None = None
    """Those of a saved model. None means that they are chosen from the parameters."""
    sizes: Mapping[str, Sizes] = field(default_factory=dict)
    """What was last measured with these parameters, for choosing formats."""
    rounded: Mapping[str, NDArray[np.float32]] = field(default_factory=dict)
    """Weights as an import has rounded them, which loses less than rounding each to the nearest."""
    kept: Kept = field(default_factory=dict)
    """The tensors of its passes. Engines add to it and change it, as they do `parameters`."""
    settled: Mapping[str, Format] = field(default_factory=dict)
    """Formats that some weights and biases keep, so that rounding gives them the same values."""

    def from_rounded(self) -> Setup:
        """The setup with its `rounded` weights as parameters, which is how fixed point starts."""
        if not self.rounded:
            return self
        parameters = Tensors(self.network.parameter_shapes())
        parameters.assign({**self.parameters, **self.rounded})
        return replace(self, parameters=parameters, rounded={})


class Target(ABC):
    """A way to run a network. Its constructor's keywords are its options."""

    name: ClassVar[str]
    footprint: ClassVar[Footprint] = Footprint()

    @abstractmethod
    def engine(self, setup: Setup) -> Engine: ...


class Engine(ABC):
    """Runs batches. Arrays hold real values, `[N, size]`."""

    formats: Formats | None = None
    footprint = Footprint()

    def __init__(self, setup: Setup) -> None:
        self.setup, self.network, self.parameters = setup, setup.network, setup.parameters
        self.sampler = KernelSampler(
            setup.network, setup.preparation, setup.network.settings.augment
        )
        self.sizes = setup.formats.sizes if setup.formats else setup.sizes
        self.part_size = part_size(setup.network)
        """A batch of more samples than this runs in parts."""
        self._lives, self._parts = 0, Outcome()
        self._has_room_for = 0
        """The most samples that have passed `check_memory`."""

    @abstractmethod
    def weights(self) -> dict[str, NDArray[np.float32]]:
        """Copies of the values that it really uses."""

    @abstractmethod
    def predict(self, batch: Batch) -> NDArray[np.float64]: ...

    def predict_all(self, x: NDArray[Any]) -> NDArray[np.float64]:
        """`predict`, for any number of inputs as `as_inputs` gives them."""
        data = Batch.of(x)
        return np.concatenate([self.predict(data[part]) for part in chunks(self.network, len(x))])

    def roll(self, roll: Roll) -> NDArray[np.float64]:
        """`predict`, for frames in sequence."""
        return roll.by_steps(self.predict)

    def outputs(self, data: Batch) -> NDArray[np.float64]:
        """What each of these rows is scored on."""
        if self.network.delays and data.ages is not None and self.network.inputs:
            return predict_sequences(self.network, data, self.roll)
        if self.network.inputs and not data.frames:
            is_all = len(data) == len(data.x) and data.ages is None
            return self.predict_all(data.x if is_all else gather(data.x, data.rows))
        parts = []
        for part in chunks(self.network, len(data)):
            self.iterate(replace(data[part], y=None) if self.network.inputs else data[part])
            parts.append(self.fitted())
        return np.concatenate(parts)

    def infer(self, batch: Batch, watch: Watch) -> None:
        """Relax with some neurons held, and show `watch` the end of each cycle."""
        raise CompileError(f"{type(self).__name__} does not support free inference")

    @abstractmethod
    def relax(self, batch: Batch) -> Run: ...

    @abstractmethod
    def iterate(self, batch: Batch) -> None:
        """Prime on the batch and, if it has targets, relax.

        `predicted`, `energies` and `sum_updates` then refer to this run.
        """

    @abstractmethod
    def sum_updates(self, batch: Batch, gain: float, out: Gradients, products: Products) -> None:
        """Write gain · mean(post · preᵀ) / β for each weight, or for `products` its two factors."""

    def gradients(self, batch: Batch) -> Tensors:
        """What the optimiser would get from this batch."""
        self.check_memory(len(batch), GRADIENT)
        gradients = Tensors(self.network.parameter_shapes())
        if len(batch) > self.part_size:
            self.sum_parts(self._iterate_parts(batch), len(batch), -1.0, gradients)
        else:
            self.iterate(batch)
            self.sum_updates(batch, -1.0, gradients, {})
        return gradients

    def check_memory(self, samples: int, weight: int = 0) -> None:
        """Refuse a batch that cannot fit, beside this many bytes for each weight, not yet used."""
        if samples > self._has_room_for:
            rows, totals = min(samples, self.part_size), TOTAL * (samples > self.part_size)
            more = rows - min(self._has_room_for, self.part_size)
            purpose, neuron = f"run {rows:,} samples at once", more * self.footprint.neuron
            require_memory(self.network, purpose, weight=weight + totals, neuron=neuron)
            self._has_room_for = samples

    def _iterate_parts(self, batch: Batch) -> Iterator[Batch]:
        """Give each part just after it has been iterated."""
        self._parts = Outcome()
        for part in parts_of(batch, self.part_size):
            self.iterate(part)
            self._parts.predictions.append(self.fitted())
            self._parts.energies.append(self.energies(part))
            yield part

    def sum_parts(self, parts: Iterable[Batch], samples: int, gain: float, out: Gradients) -> None:
        """`sum_updates` for a batch of this many samples, whose parts run as they are drawn."""
        totals = Tensors(self.network.parameter_shapes(), np.float64)
        for part in parts:
            self.sum_updates(part, gain * len(part) / samples, out, {})
            for name, total in totals.items():
                total += out[name]
        for name, total in totals.items():
            out[name][...] = total

    @abstractmethod
    def energies(self, batch: Batch) -> tuple[float, float]:
        """The energy of the batch just relaxed: the most that it should be, and what it is."""

    def starting_energy(self, batch: Batch) -> float:
        """|β| · `Loss.energy` at priming, when no hidden layer has an error."""
        network = self.network
        energy = output_energy(network, self.predicted(), batch.targets(network.output_size))
        return abs(network.settings.infer.nudge) * energy

    def final_energy(
        self, batch: Batch, states: Mapping[str, NDArray[Any]], errors: Mapping[str, NDArray[Any]]
    ) -> float:
        """Σ e_hidden² / π + β² · `Loss.energy`, given the outputs' states and all the errors.

        For the squared error that is Σ e² / π. Cross-entropy's errors stay within ±1 however far
        the logits have swung, so they would hide a divergence.
        """
        network = self.network
        ends = np.hstack([states[o.name] - errors[o.name] for o in network.outputs], dtype=float)
        energy = output_energy(network, ends, batch.targets(network.output_size))
        return network.settings.infer.nudge**2 * energy + sum(
            float(np.einsum("ij,ij", errors[h.name], errors[h.name])) * network.unweighted(h.name)
            for h in network.hidden
        )

    def update(self, batch: Batch, optimizer: Optimizer, rate: float) -> None:
        """Take one step."""
        self.sum_updates(batch, optimizer.gain(rate), optimizer.gradients, optimizer.products)
        self.step(optimizer, rate)

    def step(self, optimizer: Optimizer, rate: float) -> None:
        """Change the weights by the gradients that the optimiser has been given."""
        optimizer.step(rate)

    def learn(self, batch: Batch, optimizer: Optimizer, rate: float) -> NDArray[np.float64]:
        """Iterate and update, and return what was `fitted`."""
        if len(batch) > self.part_size:
            parts = self._iterate_parts(batch)
            self.sum_parts(parts, len(batch), optimizer.gain(rate), optimizer.gradients)
            self.step(optimizer, rate)
            return np.concatenate(self._parts.predictions)
        self.iterate(batch)
        predictions = self.fitted()
        self.update(batch, optimizer, rate)
        return predictions

    def learn_span(
        self, span: Batch, optimizer: KernelOptimizer, rates: Sequence[float]
    ) -> list[NDArray[np.float64]]:
        """`learn` one batch for each rate. They are of one size, and make up the span."""
        size = len(span) // len(rates)
        self.check_memory(size, 0 if optimizer.steps else OPTIMIZER)
        return self._learn_span(span, size, optimizer, rates)

    def _learn_span(
        self, span: Batch, size: int, optimizer: KernelOptimizer, rates: Sequence[float]
    ) -> list[NDArray[np.float64]]:
        return [self.learn(span[k * size :][:size], optimizer, r) for k, r in enumerate(rates)]

    @abstractmethod
    def predicted(self) -> NDArray[np.float64]:
        """What priming predicted for the batch just run."""

    def fitted(self) -> NDArray[np.float64]:
        """The same or, in a network with no input, what the latents predicted once relaxed."""
        return self.predicted()

    def check_convergence(self, batch: Batch) -> None:
        """Raise `RunError` if the batch just relaxed shows that no good can come of going on."""
        parts = self._parts if len(batch) > self.part_size else None
        if batch.keys is not None and len(batch) >= ENOUGH:
            self._check_alive(batch, np.concatenate(parts.predictions) if parts else self.fitted())
        if self.network.settings.infer.predictions == "fixed":
            return  # errors then flow one way, so nothing can oscillate, and they may be large
        before, after = np.sum(parts.energies, axis=0) if parts else self.energies(batch)
        if not after <= DIVERGED * before:
            owner, slower = self._slower()
            nudge = self.network.settings.infer.nudge
            # A negative nudge pushes the output away, so there may be no minimum at any γ.
            remedies = [f"bring infer.nudge nearer to 0 than {nudge:g}"] if nudge < 0 else []
            remedies += [*slower, "keep the weights smaller with a lower learn.lr"]
            raise Diverged(
                f"{self.network.at(owner)}relaxation diverged: it raised the energy from "
                f"{before / len(batch):.3g} to {after / len(batch):.3g} a sample. "
                f"To mend it, {', or '.join(remedies)}"
            )

    def keep_stable(self, batch: Batch, probe: Callable[[], Batch] | None = None) -> bool:
        """`check_convergence`, but weights that outgrew an automatic choice only bring a review.

        It returns whether they had, in which case the batch's registers are gone.
        """
        try:
            self.check_convergence(batch)
        except Diverged:
            relaxation = self.network.relaxation
            if self.network.settings.has_precisions or not self.network.settings.schedule.gamma:
                self.review(probe() if probe else None)
            if self.network.relaxation == relaxation:
                raise
            return True
        return False

    def _check_alive(self, batch: Batch, outputs: NDArray[np.float64]) -> None:
        """A divergence between two checks can silence a layer, which then never learns again."""
        assert batch.y is not None
        y = batch.y[batch.rows]
        if (outputs != outputs[0]).any():
            self._lives = LIVES
        elif self._lives and (y != y[0]).any():
            self._lives -= 1
            if not self._lives:
                raise RunError(
                    f"{self.network.at('learn')}training has silenced a whole layer, so every "
                    "input now gives the same output. "
                    + ", or ".join(["Lower learn.lr", *self._slower()[1]])
                )

    def _slower(self) -> tuple[str, list[str]]:
        """The layer or the statement that sets the greatest γ, and the remedy, if any sets one."""
        rates = self.network.set_rates
        owner, gamma = max(rates.items(), key=itemgetter(1), default=("schedule", 0))
        return owner, [f"set {owner}.gamma=auto in place of {gamma:g}"] if gamma else []

    def take_traffic(self) -> Traffic:
        """What was sent since this was last called."""
        return Traffic.of(self.network)

    @contextmanager
    def uncounted(self) -> Iterator[None]:
        """What is sent meanwhile is left out of the traffic."""
        yield

    def copy_state_from(self, other: Engine) -> None:
        """Copy, from a flushed engine of the same kind, the state that a `Setup` does not hold."""
        self.network, self.sizes, self._lives = other.network, other.sizes, other._lives

    def flush(self) -> None:  # noqa: B027
        """Bring the parameters up to date with all that it has learnt."""

    def review(self, probe: Batch | None = None, *, is_late: bool = False) -> None:  # noqa: B027
        """Adapt to the parameters as they are now, and to the activity that these samples cause.

        If it `is_late` in a run, nothing changes that the network would have to adapt to.
        """

    def keep_rates(self) -> None:
        """Slow any layer whose weights have outgrown its γ, and leave them room to grow again.

        It is far cheaper than a review. With latents, γ has too little to spare to wait for one.
        """
        self.flush()
        old = self.network.relaxation
        due = choose_relaxation(self.network, self.parameters, self.sizes, old.n).gammas
        slower = {n: ROOM * due[n] for n, gamma in old.gammas.items() if due[n] < OUTGROWN * gamma}
        if slower:
            self.relax_as(replace(old, gammas={**old.gammas, **slower}))

    def relax_as(self, relaxation: Relaxation) -> None:
        self.network = self.network.relaxing(relaxation)

    @cached_property
    def loops(self) -> list[Loop]:
        """Those whose activity could grow without bound."""
        return list(loops_of(self.network, unbounded=True))

    def restrain_loops(self, seed: int) -> bool:
        """Keep the gain of each under 1, and say whether that changed any weight."""
        self.flush()
        return sum(restrain(self.network, loop, self.parameters, seed) for loop in self.loops) > 0

    @property
    def has_masks(self) -> bool:
        return False

    def remask(self, progress: float) -> None:  # noqa: B027
        """Have any masks choose again, when this share of a run is done."""

    def measure(self, probe: Batch) -> Mapping[str, Sizes]:
        """The sizes in a relaxation of these samples, if any automatic setting follows them."""
        network = self.network
        if not network.settings.is_measured:
            return {}
        self.check_memory(min(len(probe), self.part_size))
        runs = [(r.states, r.errors) for r in map(self.relax, parts_of(probe, self.part_size))]
        return {
            e.name: sizes_of(
                network,
                e,
                *(
                    np.concatenate([part[e.name] for part in kind])
                    for kind in zip(*runs, strict=True)
                ),
            )
            for e in network.predicted
        }

    def close(self) -> None:  # noqa: B027
        """Release any processes. The next run starts them again."""
