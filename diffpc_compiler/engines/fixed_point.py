"""Running any fixed-point machine on real values: formats, rounding, and widening on overflow."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from diffpc_compiler.engines.engine import Engine, Setup, Target
from diffpc_compiler.engines.machine import Integers, Machine, Name, Overflow, Predict, Spikes
from diffpc_compiler.errors import CompileError, RunError
from diffpc_compiler.formats import Formats
from diffpc_compiler.formats.choose import Family, choose_formats, widen
from diffpc_compiler.formats.weights import quantize
from diffpc_compiler.ir import INFERENCE, PHASES, Graph, Phase
from diffpc_compiler.network import Bias, Connection
from diffpc_compiler.passes import lower
from diffpc_compiler.results import TERNARY_BITS, Run, Traffic
from diffpc_compiler.standalone.feeding import feed_targets
from diffpc_compiler.training.batches import Batch
from diffpc_compiler.training.optimizer import Optimizer
from diffpc_compiler.training.parameters import LARGEST, Tensors

MOST_HEADROOM = 24
"""A format widens by itself up to a range of ±2**MOST_HEADROOM."""
FAMILIES: tuple[Family, ...] = ("feedback", "state")


class Trainer(ABC):
    """A target's own way to learn many batches, to the same bits as `Engine.learn`."""

    @abstractmethod
    def learn(self, span: Batch, rates: Sequence[float]) -> NDArray[np.float64]:
        """As `Engine.learn_span`, but it stops before a batch that fails."""


class FixedPointTarget(Target):
    """A target that runs the IR. It needs only `machine`."""

    @abstractmethod
    def machine(self, graph: Graph) -> Machine: ...

    def check(self, graph: Graph) -> None:
        """Raise `CompileError` if this target cannot run the graph."""

    def trainer(self, engine: "FixedPointEngine", optimizer: Optimizer) -> Trainer | None:
        """One for the engine's present machine, if this target has any."""
        return None

    def package(self, graph: Graph) -> dict[str, str]:
        """The source files of a package that runs by itself: see `diffpc_compiler.emit`."""
        raise CompileError(f"the target '{self.name}' runs networks but emits no code")

    def engine(self, setup: Setup) -> "FixedPointEngine":
        from diffpc_compiler.engines.local import LocalEngine  # which builds on this module

        is_local = setup.network.settings.learn.kind == "local"
        return (LocalEngine if is_local else FixedPointEngine)(self, setup)


class FixedPointEngine(Engine):
    formats: Formats
    _factors: tuple[int, dict[Connection | Bias, float]]

    def __init__(self, target: FixedPointTarget, setup: Setup) -> None:
        super().__init__(setup)
        self.target, self.setup = target, setup
        shapes = setup.network.parameter_shapes()
        weights = setup.network.weight_shapes()
        self.integers = Tensors(shapes, {n: np.int16 if n in weights else np.int64 for n in shapes})
        self.headroom: dict[tuple[str, Family], int] = {}
        self.traffic = super().take_traffic()
        self._optimizer: Optimizer | None = None
        self._trainer: Trainer | None = None
        self._dropping = [layer for layer in self.network.layers if layer.dropout]
        self.adopt(setup.formats or self._choose())
        self._quantize()

    @cached_property
    def machine(self) -> Machine:
        machine = self.target.machine(self.graph)
        self._load(machine)
        return machine

    def weights(self) -> dict[str, NDArray[np.float32]]:
        formats = self.formats.weights
        return {
            name: np.ldexp(integers.astype(np.float32, order="C"), -formats[name].fraction)
            for name, integers in self.integers.items()
        }

    def predict(self, batch: Batch) -> NDArray[np.float64]:
        self.run(batch, INFERENCE)
        return self.predicted()

    def predict_all(self, x: NDArray[Any]) -> NDArray[np.float64]:
        if self._predictor is None:
            return super().predict_all(x)
        try:
            outputs = self._predictor(x)
        except Overflow as overflow:
            if not self._widen(overflow):
                raise
            return self.predict_all(x)
        self.traffic.samples += len(outputs)
        return outputs

    @cached_property
    def _predictor(self) -> Predict | None:
        return self.machine.predictor(self.formats, self.setup.preparation)

    def predicted(self) -> NDArray[np.float64]:
        return self.real(self.network.output.name, "y_P")

    def relax(self, batch: Batch) -> Run:
        self._collect()
        self.run(batch, PHASES)
        counts, layers = self._collect().relaxation, self.network.layers

        def spikes(name: Name, size: int) -> NDArray[np.int64]:
            return counts.get(name, np.zeros((len(batch), size)))[: len(batch)].astype(np.int64)

        return Run(
            {layer.name: self.real(layer.name, "x_T") for layer in layers},
            {layer.name: self.real(layer.name, "e_T") for layer in layers[1:]},
            {layer.name: spikes((layer.name, "s_A"), layer.size) for layer in layers},
            {layer.name: spikes((layer.name, "s_e"), layer.size) for layer in layers[1:]},
        )

    def differentiate(self, batch: Batch, out: Mapping[str, NDArray[Any]]) -> NDArray[np.float64]:
        self.run(batch, PHASES)
        self.machine.sum_updates(self.mean_factors(len(batch)), out)
        return self.predicted()

    def mean_factors(self, samples: int) -> Mapping[Connection | Bias, float]:
        """What turns each sum of integer products into a mean gradient."""
        if self._factors[0] != samples:
            self._factors = samples, {k: -v / samples for k, v in self.update_steps.items()}
        return self._factors[1]

    def learn(self, batch: Batch, optimizer: Optimizer, rate: float) -> NDArray[np.float64]:
        predictions = self.differentiate(batch, optimizer.gradients)
        self._follow(optimizer)
        optimizer.step(rate)
        self.machine.load(self.integers)
        return predictions

    def learn_span(
        self, span: Batch, optimizer: Optimizer, rates: Sequence[float]
    ) -> list[NDArray[np.float64]]:
        self._follow(optimizer)
        if self._trainer is None:
            return super().learn_span(span, optimizer, rates)
        size, outputs = len(span) // len(rates), np.zeros((0, self.network.output.size))
        with suppress(Overflow):  # of a target, before anything is learnt
            outputs = self._trainer.learn(span, rates)
        self.traffic.samples += len(outputs)
        if len(outputs) == len(span):
            return [outputs]
        self.close()  # the machine may hold sums from the failed batch, which `run` now deals with
        return [
            outputs,
            *super().learn_span(span[len(outputs) :], optimizer, rates[len(outputs) // size :]),
        ]

    def _follow(self, optimizer: Optimizer) -> None:
        if self._optimizer is not optimizer:
            optimizer.round_into(self.integers, self.formats.weights)
            self._optimizer, self._trainer = optimizer, self.target.trainer(self, optimizer)

    def energies(self, batch: Batch) -> tuple[float, float]:
        def energy(errors: NDArray[Any]) -> float:
            return float(np.einsum("ij,ij", errors, errors, dtype=np.float64))

        def of(layer: str) -> float:
            return (
                energy(self.machine.read(layer, "e_T")) * self.formats.layers[layer].state.step ** 2
            )

        output, schedule = self.network.output, self.network.settings.schedule
        before = energy(batch.targets(output.size) - self.predicted())
        # An error below a threshold is beyond what the spikes can resolve.
        noise = len(batch) * output.size * schedule.thresholds(1)[-1] ** 2
        after = sum(of(layer.name) for layer in self.network.layers[1:])
        return before + noise, after

    def take_traffic(self) -> Traffic:
        self._collect()
        traffic, self.traffic = self.traffic, super().take_traffic()
        return traffic

    def review(self) -> None:
        if (formats := self._choose()) != self.formats:
            self.adopt(formats)
        self._quantize()

    def take_after(self, other: Engine) -> None:
        assert isinstance(other, FixedPointEngine)
        super().take_after(other)
        self.headroom = dict(other.headroom)

    def close(self) -> None:
        self._optimizer = self._trainer = None
        vars(self).pop("_predictor", None)
        if "machine" in vars(self):
            self._collect()
            vars(self).pop("machine").close()

    def feed(self, batch: Batch, phases: Sequence[Phase]) -> Mapping[Name, Integers]:
        """Set the machine's input registers, and return them."""
        registers, network = self.machine.inputs(len(batch)), self.network
        fraction = self.formats.layers[network.input.name].state.fraction
        self.feeder.inputs(batch, registers[network.input.name, "x_T"], fraction)
        for layer in self._dropping:
            self.feeder.gains(batch, layer, registers[layer.name, "gain"])
        if "relax" in phases:
            assert batch.y is not None
            output, y = network.output.name, batch.y[batch.rows]
            feed_targets(registers[output, "y"], output, y, self.formats.layers[output].state)
        return registers

    def run(self, batch: Batch, phases: Sequence[Phase]) -> None:
        """Run the batch, widening any format that overflows unless the user has fixed it."""
        while True:
            try:
                self.feed(batch, phases)
                self.machine.run(len(batch), phases)
            except Overflow as overflow:
                if not self._widen(overflow):
                    raise
            else:
                self.traffic.samples += len(batch)
                return

    def _widen(self, overflow: Overflow) -> bool:
        """Widen the format that the register follows, if there is one and it may be widened."""
        layer, register = overflow.layer, overflow.register
        if self.network.settings.quantize.state or layer == self.network.input.name:
            return False
        format = self.graph.core(layer).formats.get(register)
        if format is None or (room := format.bits - format.fraction + 1) > MOST_HEADROOM:
            return False
        for family in FAMILIES:
            if getattr(self.formats.layers[layer], family) != format:
                continue
            headroom = self.headroom | {(layer, family): room}
            formats = widen(self.network, self.formats, headroom)
            # Two formats may be equal by chance, so see whether the register really grows.
            graph = lower(self.network, formats, self.setup.passes, verify_each=False)
            if graph.core(layer).formats.get(register) != format:
                self.headroom = headroom
                self.adopt(formats)
                return True
        return False

    def _choose(self) -> Formats:
        for name, values in self.parameters.flat.items():
            if not -LARGEST < values.min() <= values.max() < LARGEST:
                raise RunError(f"'{name}' has grown without bound. Lower learn.lr")
        peak = self.setup.preparation.peak
        return choose_formats(self.network, self.parameters, peak, self.headroom)

    def adopt(self, formats: Formats) -> None:
        is_first = "graph" not in vars(self)  # after that, only the numbers in the graph change
        graph = lower(self.network, formats, self.setup.passes, verify_each=is_first)
        self.target.check(graph)
        self.close()
        self.formats, self.graph = formats, graph
        layers = formats.layers
        self.update_steps: dict[Connection | Bias, float] = {
            c: layers[c.source].pre.step * layers[c.target].post.step / c.divisor
            for c in self.network.connections
        }
        for layer in self.network.layers:
            self.update_steps |= dict.fromkeys(layer.biases, layers[layer.name].post.step)
        self._factors = 0, {}

    def _quantize(self) -> None:
        for name, values in self.parameters.flat.items():
            self.integers.flat[name][...] = quantize(values, self.formats.weights[name])
        if "machine" in vars(self):
            self._load(self.machine)

    def _load(self, machine: Machine) -> None:
        machine.load(self.integers)

    def real(self, layer: str, register: str) -> NDArray[np.float64]:
        step = self.formats.layers[layer].state.step
        return np.multiply(self.machine.read(layer, register), step, dtype=np.float64)

    def _collect(self) -> Spikes:
        """Add the machine's spike counts to the traffic."""
        spikes = self.machine.take_spikes() if "machine" in vars(self) else Spikes({}, {})
        for (layer, _), count in spikes.priming.items():
            formats = self.formats.layers[layer]
            graded = formats.state.bits - formats.state.fraction + formats.activity_grid
            bits = graded if self.network.settings.prime.kind == "graded" else TERNARY_BITS
            self.traffic.priming_bits[layer] += bits * count
        for (layer, port), counts in spikes.relaxation.items():
            totals = self.traffic.error_spikes if port == "s_e" else self.traffic.activity_spikes
            totals[layer] += int(counts.sum())
        return spikes
